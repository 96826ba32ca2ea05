"""Pulling a catalog model, from a mock hub on the loopback interface."""

import fcntl
import hashlib
import json
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

ID = "smollm2-135m"
PREFIX = "/HuggingFaceTB/SmolLM2-135M-Instruct/resolve/12fd25f77366fa6b3b4b768ec3050bf629380bac/"
INFO = "model", "info", ID


class Handler(BaseHTTPRequestHandler):
    """Answers each request for a file with the next of its planned faults, then properly."""

    def do_GET(self):
        hub = self.server
        name = self.path.removeprefix(PREFIX).removeprefix("/cdn/")
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        hub.requests.append((name, start))
        fault = hub.faults[name].pop(0) if hub.faults.get(name) else None
        if isinstance(fault, int):
            self.reply(fault, b"refused", {"Location": f"/cdn/{name}"})
        elif isinstance(fault, bytes):
            self.reply(200, fault)
        elif fault == "cut":
            self.reply(200, b"x" * 100, {"Content-Length": 861})
        else:
            self.send_file((hub.folder / name).read_bytes(), start, fault)

    def send_file(self, data, start, fault):
        if fault == "half":
            self.reply(200, data[: len(data) // 2], {"Content-Length": len(data)})
        elif start and fault != "no ranges":
            span = f"bytes {start}-{len(data) - 1}/{len(data)}"
            self.reply(206, data[start:], {"Content-Range": span})
        else:
            self.reply(200, data)

    def reply(self, status, body, headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def hub(zinc):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.faults = [], {}
        endpoint = f"http://127.0.0.1:{server.server_port}/"
        zinc.env |= {"HF_ENDPOINT": endpoint, "HF_HUB_OFFLINE": "0", "no_proxy": "127.0.0.1"}
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "home/cache/zinc/models"


def install_by_hand(cache, manifest):
    """An empty but valid GGUF file of 24 bytes."""
    folder = cache / "models" / ID
    folder.mkdir(parents=True)
    (folder / "model.gguf").write_bytes(b"GGUF\3" + bytes(19))
    if manifest:
        (folder / "manifest.json").write_text(json.dumps(manifest))


def test_pull_survives_faults_and_happens_once(zinc, hub, cache, smollm2_folder):
    hub.folder = smollm2_folder
    hub.faults = {
        "config.json": ["cut"],  # what is kept is wrong, which only the digest shows
        "tokenizer_config.json": [503, "half", "no ranges"],
        "tokenizer.json": [302, "half"],
        "model.safetensors": [404],
    }
    assert "model.safetensors" in zinc.error(*INFO)
    assert [start for _, start in hub.requests] == [0, 100, 0, 0, 0, 1882, 0, 0, 1052278, 0]
    assert not (cache / "models").exists()

    hub.requests.clear()
    info = zinc.json(*INFO)
    assert {tensor["type"] for tensor in info["tensors"]} == {"q8_0", "f32"}
    assert zinc.json(*INFO) == info
    assert hub.requests == [("model.safetensors", 0)]

    model = (cache / "models" / ID / "model.gguf").read_bytes()
    manifest = json.loads((cache / "models" / ID / "manifest.json").read_text())
    assert (manifest["format_version"], manifest["id"]) == (1, ID)
    assert manifest["size_bytes"] == len(model)
    assert manifest["sha256"] == hashlib.sha256(model).hexdigest()
    assert [path.name for path in (cache / "downloads").iterdir()] == [f"{ID}.lock"]


@pytest.mark.parametrize(
    ("fault", "requests", "says"),
    [
        (404, 1, "has no such file (HTTP 404)"),
        (403, 1, "refused the request (HTTP 403)"),
        (503, 4, "is not available (HTTP 503)"),
        ("cut", 4, "run again to resume"),
        (b"x" * 861, 1, "digest is not the published one"),
        (b"x" * 5000, 1, "digest is not the published one"),
    ],
    ids=["404", "403", "503", "cut", "wrong digest", "too long"],
)
def test_failure_installs_nothing(zinc, hub, cache, fault, requests, says):
    hub.faults = {"config.json": [fault] * 9}
    line = zinc.error(*INFO)
    assert "downloading config.json" in line
    assert says in line
    assert len(hub.requests) == requests
    assert not (cache / "models").exists()
    assert not (cache / "downloads" / ID / "config.json").exists()


def test_no_server(zinc, hub):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        zinc.env["HF_ENDPOINT"] = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        assert "check the network and HF_ENDPOINT" in zinc.error(*INFO)


def test_offline(zinc, hub):
    zinc.env["HF_HUB_OFFLINE"] = "1"
    assert "HF_HUB_OFFLINE forbids" in zinc.error(*INFO)
    assert not hub.requests


@pytest.mark.parametrize(
    "manifest", [None, {"size_bytes": 24}, {"format_version": 1, "size_bytes": 24}]
)
def test_an_installed_model_needs_no_network(zinc, hub, cache, manifest):
    install_by_hand(cache, manifest)
    assert zinc.json(*INFO)["tensors"] == []
    assert not hub.requests


def test_a_model_of_the_wrong_size_is_pulled_again(zinc, hub, cache):
    install_by_hand(cache, {"format_version": 1, "size_bytes": 25})
    hub.faults = {"config.json": [404]}
    assert "HTTP 404" in zinc.error(*INFO)


def test_a_later_format_is_left_alone(zinc, hub, cache):
    install_by_hand(cache, {"format_version": 2})
    assert "from a later zinc" in zinc.error(*INFO)
    assert not hub.requests


def test_a_second_pull_waits_for_the_first(zinc, hub, cache):
    (cache / "downloads").mkdir(parents=True)
    with (cache / "downloads" / f"{ID}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        second = subprocess.Popen(zinc.command(*INFO), env=zinc.env, **pipes)
        first_line = second.stderr.readline()
        install_by_hand(cache, None)
    assert "0 tensors" in second.communicate(timeout=60)[0]
    assert "waiting for another zinc" in first_line
    assert not hub.requests
