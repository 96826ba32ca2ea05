"""Each request for memory is refused in turn, on the host and on the device: see scarce.c.

A run must give the right answer, or one error that blames memory and has a remedy. It may not
crash, hang or leak. ZINC_TEST_EXHAUSTIVE tells sites apart by more of their callers, and adds more
commands.
"""

import http.client
import json
import re
import subprocess

import pytest

from emulation import Emulated
from harness import BUILD, EXHAUSTIVE, Zinc, mock_module
from hf_folder import Folder
from mock_hub import EMPTY_GGUF
from scripting import FORMATS
from serving import CHAT, HELLO, MOCK, PATIENCE, receive, small_model
from soak_clients import essence
from soak_models import write_model
from text_samples import byte_level
from variants import Variant

LIBRARY = BUILD / "tests/faults/libscarce.so"
CLEAR = re.compile(r"(memory|cannot start .*thread).*; \w+ \w+", re.IGNORECASE)

pytestmark = pytest.mark.skipif(
    not LIBRARY.exists(), reason="refusing memory needs glibc 2.35, and a build with no sanitizer"
)
slow = pytest.mark.exhaustive


@pytest.fixture
def sweep(tmp_path):
    """sweep(zinc, attempt) calls attempt(zinc) for each site, and returns how many there were."""

    def run(zinc, attempt, depth=6 if EXHAUSTIVE else 1, **settings):
        sites = tmp_path / "sites"
        sites.write_text("")
        settings |= {"sites": sites, "depth": depth}
        env = {f"SCARCE_{key.upper()}": str(value) for key, value in settings.items()}
        scarce = Zinc(zinc.path, zinc.env | env | {"LD_PRELOAD": str(LIBRARY)})
        failures, tried = [], []
        while True:
            try:
                attempt(scarce)
            except (AssertionError, subprocess.TimeoutExpired) as failure:
                failures.append(f"{sites.read_text().splitlines()[len(tried) :]}: {failure}")
            before, tried = tried, sites.read_text().splitlines()
            if tried == before:
                break
        assert not failures, "\n".join(failures)
        return len(tried)

    return run


def check_ending(status, log):
    assert status in (0, 1) and not re.search("scarce: leaked|crashed|self-test;", log), log
    if status == 1:
        last = log.splitlines()[-1]
        assert last.startswith("error(zinc): ") and CLEAR.search(last), last


def command(args, want, errors=None):
    """An attempt at a command that prints `want`. Its errors are appended to the list."""

    def attempt(zinc):
        options = {"capture_output": True, "encoding": "utf-8", "timeout": PATIENCE}
        done = subprocess.run(zinc.command(*args), env=zinc.env, check=False, **options)
        check_ending(done.returncode, done.stderr)
        assert done.stdout == want if done.returncode == 0 else want.startswith(done.stdout[:-1])
        if errors is not None and done.returncode:
            errors.append(done.stderr.splitlines()[-1])

    return attempt


# ---- On the host ----


@pytest.mark.parametrize("settings", [{}, pytest.param({"for_good": 1}, marks=slow)])
@pytest.mark.parametrize(
    "architecture", ["qwen35", *(pytest.param(x, marks=slow) for x in ("qwen3", "gemma3"))]
)
def test_answering_on_the_cpu(zinc, sweep, ask, tmp_path, architecture, settings):
    args = ["run", write_model(tmp_path / "model.gguf", architecture), *ask[2:], "--backend", "cpu"]
    assert sweep(zinc, command(args, zinc(*args).stdout), **settings) > 100


@pytest.mark.parametrize("chip", ["sm_89", pytest.param("gfx1100", marks=slow)])
def test_answering_on_a_gpu(zinc, sweep, ask, chip):
    machine = Emulated(zinc, chip, hollow=1)
    args = [*ask, *machine.flags]
    assert sweep(machine, command(args, machine(*args).stdout)) > 100


@slow
def test_a_draft_model_experts_two_devices_and_an_ini_file(zinc, sweep, ask, model, tmp_path):
    (tmp_path / "zinc.ini").write_text(f"[speculation]\ndraft = {model}\n[mock]\ndelay_ms = 0\n")
    experts = Variant.of("qwen3moe", 2).write(tmp_path / "experts.gguf")
    args = ["run", experts, *ask[2:], *MOCK, "-d", "0,1", "--config", tmp_path / "zinc.ini"]
    assert sweep(zinc, command(args, zinc(*args).stdout), depth=3) > 200


@slow
def test_probing_and_the_self_test(zinc, sweep, ask, answer):
    zinc.env["XDG_CACHE_HOME"] = "/dev/null"  # so that nothing is remembered
    args = [*ask, "--backend", mock_module("mock")]
    assert sweep(zinc, command(args, answer), depth=1) > 100


def test_a_model_from_the_cache(zinc, sweep, model, model_cache):
    """Whatever is refused, no file is called damaged and no model is called missing."""
    folder = model_cache / "models/smollm2-135m"
    folder.mkdir(parents=True)
    for part in Variant.of("qwen3").write_split(folder, 2):
        part.rename(folder / part.name.replace("split", "model"))
    (folder / "manifest.json").write_text(json.dumps({"format_version": 1, "parts": 2}))
    zinc("model", "use", "smollm2-135m", "--backend", "cpu")
    args = ["model", "info", "--json"]
    assert sweep(zinc, command(args, zinc(*args).stdout), depth=4) > 50


# ---- In files and reports ----


def storing(zinc, args, folder, read=lambda path: path.read_bytes()):
    """An attempt at a command that fills the folder. After a failure any file in it is whole."""

    def take():
        found = {path: read(path) for path in folder.rglob("*") if path.is_file()}
        for path in found:
            path.unlink()
        return found

    printed, want = zinc(*args).stdout, take()
    assert want

    def attempt(zinc):
        errors = []
        try:
            command(args, printed, errors)(zinc)
        finally:
            got = take()
        assert got.items() <= want.items() if errors else got == want, "a file differs"

    return attempt


def test_a_models_description_is_whole(zinc, sweep, model):
    args = ["model", "info", model]
    assert sweep(zinc, command(args, zinc(*args).stdout)) > 20


@slow
def test_no_installed_model_drops_out_of_the_list(zinc, sweep, model_cache):
    for name in ("smollm2-135m", "mine"):
        (model_cache / "models" / name).mkdir(parents=True)
        (model_cache / "models" / name / "model.gguf").write_bytes(EMPTY_GGUF)
        (model_cache / "models" / name / "manifest.json").write_text("{}")

    def attempt(zinc):
        args = zinc.command("model", "list", "--json", "--backend", "cpu")
        done = subprocess.run(args, env=zinc.env, capture_output=True, text=True)
        check_ending(done.returncode, done.stderr)
        assert done.returncode or sum(row["installed"] for row in json.loads(done.stdout)) == 2

    assert sweep(zinc, attempt, depth=6) > 50


@slow
def test_a_check_is_whole_or_absent(zinc, sweep, model):
    def attempt(zinc):
        args = zinc.command("check", model, "--no-self-test", "--json", *MOCK)
        done = subprocess.run(args, env=zinc.env, capture_output=True, text=True)
        if not done.stdout:
            return check_ending(done.returncode, done.stderr)
        report = json.loads(done.stdout)
        assert len(report["checks"]) == sum(report["summary"].values())
        assert report["error"] or (report["model"] and report["memory"])

    assert sweep(zinc, attempt, depth=2) > 100


def test_the_graph_export(zinc, sweep, model, tmp_path):
    (out := tmp_path / "out").mkdir()
    args = ["-m", model, *MOCK, "--graph-report", out / "a", "--graph-dot", out / "b"]
    assert sweep(zinc, storing(zinc, args, out)) > 50


def test_converting(zinc, sweep, tmp_path):
    """Sites within jansson count, since it goes on after some refusals with a byte missing."""
    (out := tmp_path / "out").mkdir()
    folder = Folder.of("Llama", byte_level(300))
    folder.tokenizer_config["chat_template"] = "{{ messages }}" * 20
    args = ["convert", folder.write(tmp_path / "in", shards=2), out / "a", "--type", "q8_0"]
    assert (
        sweep(zinc, storing(zinc, args, out), depth=12 if EXHAUSTIVE else 3, through="libjansson")
        > 50
    )


def test_pulling(zinc, sweep, hub, model_cache, tmp_path):
    def read(path):
        return re.sub(rb'"installed_at_unix": \d+', b"", path.read_bytes())

    hub.repos["a/b"], hub.redirect_to = {"b-Q8_0.gguf": EMPTY_GGUF}, hub.cdn
    attempt = storing(zinc, ["model", "pull", "a/b"], model_cache / "models", read)
    assert sweep(zinc, attempt) > 30


# ---- On the device ----


@pytest.mark.parametrize("chip", ["sm_89", "gfx1100"])
def test_every_allocation_of_the_driver(zinc, sweep, ask, chip):
    machine = Emulated(zinc, chip, hollow=1)
    args, errors = [*ask, *machine.flags], []
    driver = {"cuda": "libcuda", "hip": "libamdhip64"}[machine.module]
    each = {"each": 1} if EXHAUSTIVE else {}
    sweep(machine, command(args, machine(*args).stdout, errors), 64, caller=driver, **each)
    assert sum("while allocating" in error for error in errors) >= 3  # weights, scratch and KV
    for step in ("loading a kernel", "pinning host memory", "creating an event"):
        assert any(f"ran out of memory while {step}" in error for error in errors)


def test_auto_selection_leaves_a_gpu_that_refuses_memory(gpu, sweep, ask):
    args = [*ask, *gpu.compiler, "-o", "backend.probe=0", "-o", "backend.order=cuda"]
    on_cpu, logs = gpu(*args, "--backend", "cpu").stdout, []

    def attempt(zinc):
        done = subprocess.run(zinc.command(*args), env=zinc.env, capture_output=True, text=True)
        check_ending(done.returncode, done.stderr)
        logs.append(done.stderr)
        if "using cuda" not in done.stderr:
            assert "cannot use cuda: CUDA ran out of memory" in done.stderr
            assert (done.returncode, done.stdout) == (0, on_cpu)

    sweep(gpu, attempt, 64, caller="libcuda")
    assert sum("while allocating" in log and "using cpu" in log for log in logs) >= 3


# ---- In the server ----


def serving(flags, requests):
    """An attempt at a server's whole life. Each request may fail once, and must then get what it
    got in the first attempt."""
    want = []

    def post(port, body):
        connection = http.client.HTTPConnection("127.0.0.1", port, PATIENCE)
        try:
            connection.request("POST", CHAT, json.dumps(body))
            reply = receive(connection)
        except (ConnectionError, http.client.HTTPException):
            return None  # there was no memory even for an error
        finally:
            connection.close()
        if reply.status == 200 and '"error"' not in reply.text:
            return essence(reply)
        assert reply.status in (200, 500, 503) and "memory" in reply.text, reply.text
        return None

    def attempt(zinc):
        args = zinc.command("serve", "-p", 0, "-c", 256, "-t", 1, *flags)
        with subprocess.Popen(args, env=zinc.env, stderr=subprocess.PIPE, text=True) as process:
            try:
                log, got = "", [None]
                while "is ready" not in log and (line := process.stderr.readline()):
                    log += line
                if "is ready" in log and "error(" not in log:
                    port = int(re.search(r"listening on .*:(\d+)", log)[1])
                    got = [post(port, body) or post(port, body) for body in requests]
                    want[:] = want or got
                    process.terminate()
                log += process.communicate(timeout=PATIENCE)[1]
                # The model may be ready before the server finds that it cannot serve.
                assert process.returncode or (None not in got and got == want), got
                check_ending(process.returncode, log)
            finally:
                process.kill()

    return attempt


def switching(model):
    usual = {"messages": HELLO, "temperature": 0, "max_tokens": 4}
    streamed = {"stream": True, "stream_options": {"include_usage": True}}
    flags = [f"-o=model.{name}.path={model}" for name in "ab"]
    tools = [{"type": "function", "function": {"name": "look"}}]
    return flags, [usual | {"model": "a", "tools": tools}, usual | streamed | {"model": "b"}]


def test_a_server_outlives_a_switch_for_which_the_device_has_no_memory(gpu, sweep, model):
    flags, requests = switching(model)
    attempt = serving([*flags, *gpu.flags], requests)
    attempt(gpu)
    assert sweep(gpu, attempt, 64, caller="libcuda") > 20


def test_a_server_on_the_host(zinc, sweep, model):
    flags, requests = switching(model)
    attempt = serving([*flags, *MOCK], requests)
    attempt(zinc)
    assert sweep(zinc, attempt) > 100


def test_a_conversation_is_repaired_whole_or_not_at_all(zinc, sweep, tmp_path):
    """The template prints all that it gets, and refuses two users in a row."""
    strict = (
        "{% for m in messages %}{% if m.role == 'user' and loop.nextitem and "
        "loop.nextitem.role == 'user' %}{{ raise_exception('alternate') }}{% endif %}{% endfor %}"
    )
    model = small_model(tmp_path / "model.gguf", strict + FORMATS["hermes"].template())
    call = {"function": {"name": "look", "arguments": '{"at": "it"}'}}
    page = {"type": "document", "title": "T", "source": {"type": "text", "data": "a"}}
    messages = [
        {"role": "developer", "content": "x-anthropic-billing-header: 1\nBe brief."},
        {"role": "user", "content": [{"type": "text", "text": "See"}, {"type": "image_url"}]},
        {"role": "user", "content": "Well?"},
        {"role": "assistant", "content": "<think>Hm.</think>Wait.", "tool_calls": [call, call]},
        {"role": "system", "content": "Hurry."},
        {"role": "tool", "content": {"seen": True}, "tool_call_id": "call_3_1"},
        {"role": "tool", "content": [page], "tool_call_id": "stale"},
        {"role": "assistant", "reasoning_content": ["So"], "content": "<think> then"},
    ]
    tools = [{"type": "function", "function": {"name": "look"}}]
    request = {"messages": messages, "tools": tools, "temperature": 0, "max_tokens": 2}
    attempt = serving([model, *MOCK, "-c", 1024], [request])
    attempt(zinc)
    assert sweep(zinc, attempt, 2) > 200
