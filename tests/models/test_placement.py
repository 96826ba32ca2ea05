"""Models that are split between devices and the host give the goldens' logits."""

import json
import re

import pytest

import synth_gguf as synth
from capping import SANITIZED, Capped
from harness import GOLDEN, golden_tokens, mock_module
from limits import ARCHITECTURES, TYPE_LIMITS
from variants import read_logits, worst_row

TOKENS = GOLDEN / "tokens.txt"
ROWS = 96
MOCK = ["--backend", mock_module("mock"), "--kv-type", "f32", "-o", "backend.probe=0"]
RESERVE = 256 << 20
EXPERT_MODELS = [x for x in ARCHITECTURES if synth.PRESETS[f"tiny-{x}"].experts]


def options(**settings):
    return [x for key, value in settings.items() for x in ("-o", f"offload.{key}={value}")]


@pytest.fixture
def matches(session_zinc, tiny_model, tmp_path):
    """Checks the logits of steps of 40, 40 and 16 tokens, and returns the log."""

    def run(architecture, *flags):
        out = tmp_path / "logits.f32"
        command = [
            "logits",
            "-m",
            tiny_model(architecture),
            "--tokens",
            golden_tokens(architecture),
            "--out",
            out,
        ]
        done = session_zinc(*command, *MOCK, "--chunk", 40, "--debug", *flags)
        want = read_logits(GOLDEN / f"tiny-{architecture}.f32.logits", ROWS)
        # llama.cpp reads GELU from an f16 table.
        assert worst_row(read_logits(out, ROWS), want) < (5e-3 if "gemma" in architecture else 1e-4)
        assert "to the CPU" not in done.stderr
        return done.stderr

    return run


@pytest.mark.parametrize("architecture", EXPERT_MODELS)
def test_experts_take_each_route(matches, architecture):
    log = matches(architecture, *options(expert_layers=2, stream_tokens=20))
    assert "the experts of 2 layers, streamed in steps of 20 tokens or more" in log
    assert re.search(r"2 x 40 tokens.* streaming", log)
    assert re.search(r"1 x 16 tokens.* queueing", log)


@pytest.mark.parametrize("flags", [["-o", "mock.no_streams=1"], options(stream_tokens=0)])
def test_experts_that_are_never_streamed(matches, flags):
    log = matches("qwen35moe", *options(expert_layers=99, stream_tokens=1), *flags)
    assert "layers, run by the CPU" in log and "streaming" not in log


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_two_devices_and_the_host(matches, architecture):
    log = matches(architecture, "-d", "1,0", *options(layers=1, expert_layers=99, stream_tokens=20))
    assert re.search(r"device 1 has .*; device 0 has [^;]*: [1-9]\d* of .* 1 whole layer,", log)


@pytest.mark.parametrize("architecture", ["qwen2", "qwen35moe"])
def test_two_devices(matches, architecture):
    log = matches(architecture, "-d", "0,1")
    assert len(re.findall(r"device \d has [^;]*: [1-9]\d* of", log)) == 2
    assert "host memory" not in log
    assert "never ran on a chip" in log and "never run on two real GPUs" in log


@pytest.mark.skipif(SANITIZED, reason="a sanitizer cannot start under a cap")
@pytest.mark.parametrize(
    ("architecture", "quant"),
    [("qwen35moe", "f32"), ("gptoss", "f32"), ("qwen3", "q4_k"), ("qwen3", "q5_0")],
)
def test_what_the_ram_cannot_hold_is_read_from_the_file(
    session_zinc, tiny_model, tmp_path, architecture, quant
):
    """The cap is no more than what zinc keeps in reserve."""
    capped, out = Capped(session_zinc.path, session_zinc.env, mib=RESERVE >> 20), tmp_path / "out"
    flags = [*MOCK, "-t", 2, *options(layers=99, stream_tokens=20)]
    model, tokens = tiny_model(architecture, quant), golden_tokens(architecture)
    log = capped("logits", model, "--tokens", tokens, "--out", out, "--chunk", 40, *flags).stderr
    assert "is read from the file, and steps will wait for the disk" in log
    want = read_logits(GOLDEN / f"tiny-{architecture}.{quant}.logits", ROWS)
    assert worst_row(read_logits(out, ROWS), want) < TYPE_LIMITS.get(quant, 1e-4)
    assert "must come from the disk" in capped("check", model, "--no-self-test", *flags).stdout


@pytest.fixture
def fit(zinc, tiny_model):
    def check(*flags, env=None):
        zinc.env.update(env or {})
        quick = ["--parallel", 1, "--no-self-test"]
        done = zinc("check", tiny_model("qwen35moe"), "--json", *MOCK, *quick, *flags)
        return json.loads(done.stdout)["memory"]

    return check


def test_a_limit_moves_experts_and_then_layers(fit):
    """Each limit is one byte less than the last placement needed."""
    flags = [*options(stream_tokens=0), "-o", "scheduler.step_tokens=1", "-c", 256]
    last = fit(*flags)
    seen = []
    while last["host_layers"] < 2:
        limit = last["required_bytes"] + RESERVE - 1
        last = fit(*flags, "--vram-limit", limit)
        assert last["total_bytes"] + RESERVE <= limit and last["context_length"] == 256
        seen.append((last["host_expert_layers"], last["host_layers"]))
    n = seen[-1][0]
    assert n > 1 and seen == [*((i, 0) for i in range(n + 1)), (n, 1), (n, 2)]


def test_the_original_variable(fit):
    assert fit(env={"ZINC_OFFLOAD_MOE_EXPERTS": "1"})["host_expert_layers"] > 1
    limit = fit("-c", 256, env={"ZINC_OFFLOAD_MOE_EXPERTS": "0"})["weights_bytes"] // 4
    tight = fit("-c", 256, "--vram-limit", fit("-c", 256)["required_bytes"] + RESERVE - limit)
    assert tight["host_expert_layers"] == 0 and tight["host_layers"] > 0


@pytest.mark.parametrize(
    ("text", "size"),
    [("1G", 1 << 30), ("1.5GiB", 3 << 29), ("800m", 800 << 20), ("900000000", 900000000)],
)
def test_sizes(fit, text, size):
    assert fit("--vram-limit", text)["budget_bytes"] == size


@pytest.mark.parametrize(
    ("flag", "value", "says"),
    [
        *(("--vram-limit", x, "a size such as 12G") for x in ["12Q", "G", "-1", "1e9", ""]),
        *(("-d", x, "different ones such as 0,1") for x in ["0,0", "0,", "0,-1", "a"]),
        ("-d", "0,5", "there is no device 5"),
        ("--vram-limit", "12", "within --vram-limit: the model needs"),
        ("--vram-limit", "12", "raise the limit, which is in bytes"),
    ],
)
def test_refusals(zinc, tiny_model, tmp_path, flag, value, says):
    command = ["logits", "-m", tiny_model(), "--tokens", TOKENS, "--out", tmp_path / "out"]
    status = 2 if "such as" in says else 1
    assert says in zinc.error(*command, *MOCK, flag, value, status=status)
