"""Downloading one file from a stand-in for the Hub, through every kind of fault."""

import hashlib
import json
import os
import pty
import random
import resource
import socket
import subprocess
import time

import pytest

from harness import BUILD, Zinc
from mock_hub import COMMIT, EMPTY_GGUF, Reply

REPO, NAME, ID = "Acme/Tiny-GGUF", "Tiny-Q4_K_M.gguf", "hf--acme-tiny-gguf--latest"
DATA = EMPTY_GGUF + random.Random(1).randbytes(200_000 - len(EMPTY_GGUF))
HALF = len(DATA) // 2
PULL = "model", "pull", REPO
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


@pytest.fixture(autouse=True)
def published(hub):
    hub.repos[REPO] = {NAME: DATA}


@pytest.fixture
def model(model_cache):
    return model_cache / "models" / ID / "model.gguf"


@pytest.fixture
def partial(model_cache):
    return model_cache / "downloads" / ID / "model.gguf.partial"


def plant(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def starts(hub):
    return [start for _, start in hub.downloads()]


def start_stalled(zinc, hub, partial):
    hub.faults[NAME] = ["stall"]
    process = subprocess.Popen(zinc.command(*PULL), env=zinc.env, **PIPES)
    while not (partial.exists() and partial.stat().st_size == HALF):
        assert process.poll() is None, process.communicate()
        time.sleep(0.005)
    return process


def test_a_pull_happens_once(zinc, hub, model, model_cache):
    assert zinc(*PULL).stdout == f"sha256 verified\nInstalled: {model}\n"
    assert model.read_bytes() == DATA
    manifest = json.loads(model.with_name("manifest.json").read_text())
    assert manifest.pop("installed_at_unix") > 1_700_000_000
    assert manifest.pop("required_vram_bytes") > len(DATA)
    assert manifest == {
        "format_version": 1,
        "id": ID,
        "display_name": REPO,
        "size_bytes": len(DATA),
        "sha256": hashlib.sha256(DATA).hexdigest(),
        "download_url": f"https://huggingface.co/{REPO}/resolve/{COMMIT}/{NAME}?download=true",
        "quantization": "Q4_K_M",
        "parts": 1,
    }
    assert hub.requests[-1].target == f"/{REPO}/resolve/{COMMIT}/{NAME}"
    assert [path.name for path in (model_cache / "downloads").iterdir()] == [f"{ID}.lock"]
    hub.requests.clear()
    assert zinc(*PULL).stdout == f"Already installed: {model}\n"
    assert not hub.requests


def wrong_range(reply):
    return Reply(206, DATA[10:], {"Content-Range": f"bytes 10-{len(DATA) - 1}/{len(DATA)}"})


def first_bytes(reply):
    return Reply(206, reply.body[:10], reply.headers)


RECOVERIES = {
    "dropped connection": (["drop", "drop"], [0, HALF, HALF + HALF // 2]),
    "ignored range": (["drop", "no range"], [0, HALF]),
    "wrong range": (["drop", wrong_range], [0, HALF, 0]),
    "range refused": (["drop", 416], [0, HALF, 0]),
    "short ranges": ([first_bytes] * 2, [0, 10, 20]),
    "busy": ([503], [0, 0]),
    "no stated length": ([Reply(200, DATA, {"Content-Length": None})], [0]),
}


@pytest.mark.parametrize("case", RECOVERIES)
def test_recovery(zinc, hub, model, case):
    faults, expected = RECOVERIES[case]
    hub.faults[NAME] = list(faults)
    zinc(*PULL)
    assert starts(hub) == expected
    assert model.read_bytes() == DATA


def test_the_rate_limit_is_waited_for(zinc, hub, model):
    hub.faults["tree"] = [Reply(429, headers={"RateLimit": '"api";r=0;t=1'})]
    assert "(HTTP 429); trying again in 1 s" in zinc(*PULL).stderr
    assert model.read_bytes() == DATA


FAILURES = {
    "401": (401, 1, "does not exist or is private (HTTP 401)"),
    "gated": (Reply(403, headers={"X-Error-Code": "GatedRepo"}), 1, "accept its terms"),
    "403": (403, 1, "refused the request (HTTP 403)"),
    "a reason": (Reply(403, headers={"X-Error-Message": "Disabled"}), 1, "(HTTP 403: Disabled)"),
    "404": (404, 1, "has no such file (HTTP 404)"),
    "429": (Reply(429, headers={"Retry-After": 9999}), 1, "set HF_TOKEN to raise it"),
    "503": (503, 4, "is not available (HTTP 503)"),
    "wrong digest": (Reply(200, DATA[:-1] + b"?"), 1, "digest is not the published one"),
    "too long": (Reply(200, DATA + b"?", {"Content-Length": None}), 1, "digest is not the"),
    "too short": (Reply(200, b"<html>", {"Content-Length": None}), 1, "digest is not the"),
    "redirect loop": (Reply(302, headers={"Location": NAME}), 11, "redirects without end"),
    "redirect to a file": (Reply(302, headers={"Location": "file:///absent"}), 1, "not HTTP"),
}


@pytest.mark.parametrize("case", FAILURES)
def test_a_failure_installs_nothing(zinc, hub, model_cache, partial, case):
    fault, requests, says = FAILURES[case]
    hub.faults[NAME] = [fault] * 20
    line = zinc.error(*PULL)
    assert f"{REPO}: downloading {NAME}" in line and says in line
    assert len(hub.downloads()) == requests
    assert not (model_cache / "models").exists()
    assert not partial.exists() or partial.stat().st_size == 0


def test_a_login_page_costs_no_progress(zinc, hub, partial):
    plant(partial, DATA[:HALF])
    hub.faults[NAME] = [Reply(200, b"<html>Log in</html>")]
    assert "sent 19 bytes, not the published 200000" in zinc.error(*PULL)
    assert partial.read_bytes() == DATA[:HALF]


@pytest.mark.parametrize(
    ("kept", "expected"), [(b"wrong", [5, 0]), (DATA, []), (DATA + b"?", [0])], ids=range(3)
)
def test_what_was_kept_is_checked(zinc, hub, model, partial, kept, expected):
    plant(partial, kept)
    zinc(*PULL)
    assert starts(hub) == expected
    assert model.read_bytes() == DATA


def test_a_download_of_the_original_zinc_resumes(zinc, hub, model, model_cache):
    plant(model_cache / "downloads" / f"{ID}.partial", DATA[:77])
    zinc(*PULL)
    assert starts(hub) == [77] and model.read_bytes() == DATA


@pytest.mark.parametrize("elsewhere", ["port", "host", "nowhere"])
@pytest.mark.parametrize("has_api", [True, False])
def test_the_token_stays_with_the_hub(zinc, hub, model, elsewhere, has_api):
    other_host = hub.url.replace("127.0.0.1", "localhost")
    hub.redirect_to = {"port": hub.cdn, "host": other_host, "nowhere": ""}[elsewhere]
    hub.has_api = has_api
    done = zinc(*PULL, "--debug", env={"HF_TOKEN": "hf_secret"})
    assert model.read_bytes() == DATA
    assert "secret" not in done.stderr + model.with_name("manifest.json").read_text()
    sent = {(f"http://{r.host}", r.authorization) for r in hub.requests}
    away = {(hub.redirect_to, None)} if hub.redirect_to else set()
    assert sent == {(hub.url, "Bearer hf_secret")} | away


def test_an_expired_signature_is_renewed(zinc, hub):
    hub.redirect_to = hub.cdn
    hub.faults[NAME] = [None, 403]
    zinc(*PULL)
    assert [f"http://{r.host}" for r in hub.requests[-4:]] == [hub.url, hub.cdn] * 2


def test_the_saved_token(zinc, hub, tmp_path):
    plant(tmp_path / "home/cache/huggingface/token", b"\xef\xbb\xbfhf_saved\r\n")
    zinc(*PULL)
    assert {r.authorization for r in hub.requests} == {"Bearer hf_saved"}
    zinc("model", "rm", ID, "--port", 0)
    zinc.env["HF_TOKEN"] = "hf_a\r\nX-Other: b"
    assert "HF_TOKEN holds more than a token" in zinc.error(*PULL)


def test_an_expired_login(zinc, hub, tmp_path, model):
    plant(tmp_path / "home/cache/huggingface/token", b"hf_old")
    hub.expired = {"Bearer hf_old"}
    log = zinc(*PULL).stderr
    assert log.count("did not accept the token (HTTP 401: OAuth token has expired)") == 1
    assert model.read_bytes() == DATA
    assert [r.authorization for r in hub.requests if r.authorization] == ["Bearer hf_old"]
    error = zinc.error("model", "pull", "Acme/Private")
    assert "token has expired" in error and "hf auth login" in error


def test_every_range_is_bounded(zinc, hub, partial):
    """The mock sends only what it has of this file, and then an error."""
    size = (1 << 30) + len(DATA) + 7
    hub.listed[NAME] = {"lfs": {"oid": "0" * 64, "size": size}}
    hub.faults[NAME] = [None, 404]
    zinc.error(*PULL)
    ranges = [(r.start, r.end) for r in hub.requests if r.name == NAME]
    assert ranges == [(0, (1 << 30) - 1), (len(DATA), size - 8)]
    assert partial.read_bytes() == DATA


def test_a_file_that_is_put_there_during_a_pull_is_kept(zinc, hub, model, partial):
    process = start_stalled(zinc, hub, partial)
    plant(model, b"mine")
    hub.go_on.set()
    assert "is in the way" in process.communicate()[1] and model.read_bytes() == b"mine"


def test_a_proxy(zinc, hub, model):
    zinc(*PULL, env={"http_proxy": hub.cdn, "no_proxy": "", "NO_PROXY": ""})
    assert all(r.target.startswith(f"{hub.url}/") for r in hub.requests)
    assert model.read_bytes() == DATA


def test_no_server(zinc, hub):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        zinc.env["HF_ENDPOINT"] = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        assert "check the network and HF_ENDPOINT" in zinc.error(*PULL)
    zinc.env["HF_ENDPOINT"] = hub.url.removeprefix("http://")
    assert "write it as https://HOST" in zinc.error(*PULL)
    zinc.env |= {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "1"}
    assert "HF_HUB_OFFLINE forbids" in zinc.error(*PULL)
    assert not hub.requests


def test_free_space_is_checked_first(zinc, hub):
    hub.listed[NAME] = {"lfs": {"oid": "0" * 64, "size": 1000 << 40}}
    assert "it needs 1000.00 TiB, but the disk of" in zinc.error(*PULL)
    assert not hub.downloads()


def test_a_disk_that_fills_loses_nothing(zinc, hub, model, partial):
    partial.parent.mkdir(parents=True)
    partial.symlink_to("/dev/full")
    assert "No space left on device; free some disk space" in zinc.error(*PULL)
    partial.unlink()

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (HALF, HALF))

    done = subprocess.run(zinc.command(*PULL), env=zinc.env, preexec_fn=limit_files, **PIPES)
    assert done.returncode == 1 and f"cannot write {partial}" in done.stderr
    assert not model.exists()
    zinc(*PULL)
    assert starts(hub) == [0, 0, HALF] and model.read_bytes() == DATA


def test_kill_and_resume(zinc, hub, model, partial):
    process = start_stalled(zinc, hub, partial)
    process.kill()
    process.communicate()
    assert "is not installed" in zinc.error("model", "info", "--model-id", ID)
    assert "resuming" in zinc(*PULL).stderr
    assert starts(hub) == [0, HALF] and model.read_bytes() == DATA


def test_two_pulls_at_once(zinc, hub, model, partial):
    first = start_stalled(zinc, hub, partial)
    second = subprocess.Popen(zinc.command(*PULL), env=zinc.env, **PIPES)
    assert "waiting for another zinc" in second.stderr.readline()
    port = hub.servers[1].server_port
    assert "is being pulled" in zinc.error("model", "rm", ID, "--port", port)
    hub.go_on.set()
    for process in first, second:
        assert f"Installed: {model}" in process.communicate(timeout=60)[0]
    assert starts(hub) == [0] and model.read_bytes() == DATA


def test_the_library_cancels_and_takes_several_threads(zinc, hub, model):
    hub.faults[NAME] = ["stall"]
    lines = Zinc(BUILD / "tests/catalog/pull_threads", zinc.env)(REPO).stdout.splitlines()
    assert lines == [f"cancelled a pull of {len(DATA)} bytes", *[str(model)] * 3]
    first, resumed = starts(hub)
    assert first == 0 < resumed <= HALF and model.read_bytes() == DATA


def on_terminal(zinc, keys, *args, until=None, then=None):
    """The exit status and all the output. `then` is called once `until` has been seen."""
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    process = subprocess.Popen(zinc.command(*args), env=zinc.env, **streams)
    os.close(theirs)
    os.write(ours, keys)
    output = b""
    with open(ours, "rb", buffering=0) as terminal, pytest.raises(OSError):
        while True:
            output += terminal.read(4096)
            if until and until in output:
                then()
    return process.wait(), output.decode()


@pytest.mark.parametrize(
    ("keys", "agrees"), [(b"\n", True), (b" Yes\n", True), (b"n\n", False), (b"\4", False)]
)
def test_a_terminal_is_asked_first(zinc, hub, model, keys, agrees):
    status, output = on_terminal(zinc, keys, "model", "info", REPO)
    assert f"{REPO} is not installed. Download 195.31 KiB? [Y/n]" in output
    assert (status == 0, model.exists(), bool(hub.downloads())) == (agrees,) * 3


def test_the_bar_gives_the_rate_and_the_time_left(zinc, hub):
    hub.faults[NAME] = ["stall"]
    flags = "model", "info", "-hf", REPO
    status, output = on_terminal(zinc, b"", *flags, until=b"s left", then=hub.go_on.set)
    assert status == 0 and "[Y/n]" not in output
    assert "[############            ] 50% of 195.31 KiB, 0." in output and " MiB/s, 0m" in output
