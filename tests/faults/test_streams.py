"""Standard streams that nobody reads, or that were closed before zinc started."""

import contextlib
import os
import re
import subprocess

import pytest

from harness import mock_module
from managing import stock
from serving import HELLO, PATIENCE, client_of

CPU = ["--backend", "cpu", "-o", "cpu.reference=1"]
COMMANDS = {
    "help": lambda model: ["--help"],
    "version": lambda model: ["--version"],
    "check": lambda model: ["check", *CPU],
    "list": lambda model: ["model", "list", "--json", *CPU],
    "info": lambda model: ["model", "info", model],
    "tokenize": lambda model: ["tokenize", model, "--file", __file__],
    "bench": lambda model: ["bench", model, "--pp", 1, "--tg", 1, "--runs", 1, *CPU],
}


@contextlib.contextmanager
def unread():
    read_end, write_end = os.pipe()
    os.close(read_end)
    with os.fdopen(write_end) as pipe:
        yield pipe


def redirected(zinc, redirections, *args):
    command = ["sh", "-c", f'exec "$@" {redirections}', "sh", *zinc.command(*args)]
    return subprocess.run(command, env=zinc.env, capture_output=True, text=True, timeout=PATIENCE)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_reader_may_leave_but_output_may_not_vanish(zinc, model, name):
    args = COMMANDS[name](model)
    with unread() as pipe:
        done = subprocess.run(
            zinc.command(*args), env=zinc.env, stdout=pipe, stderr=subprocess.PIPE
        )
    assert done.returncode == 0 and b"error" not in done.stderr
    closed = redirected(zinc, ">&-", *args)
    assert closed.returncode == 1 and "cannot write the output; " in closed.stderr


def test_an_answer_does_not_need_its_log(zinc, ask, answer):
    with unread() as pipe:
        command = zinc.command(*ask, *CPU)
        done = subprocess.run(command, env=zinc.env, stdout=subprocess.PIPE, stderr=pipe, text=True)
    assert (done.returncode, done.stdout) == (0, answer)


def test_a_server_outlives_the_reader_of_its_log(zinc, model):
    command = zinc.command("serve", model, "-p", 0, "-c", 256, *CPU)
    with subprocess.Popen(command, env=zinc.env, stderr=subprocess.PIPE, text=True) as process:
        try:
            port = next(filter(None, (re.search(r"on http.*:(\d+)", x) for x in process.stderr)))[1]
            process.stderr.close()
            with client_of(int(port)) as client:
                for _ in range(2):
                    reply = client.chat.completions.create(model="", messages=HELLO, max_tokens=1)
                    assert reply.usage.completion_tokens == 1
        finally:
            process.terminate()
    assert process.returncode == 0


@pytest.mark.parametrize("closed", ["2>&-", "<&- 2>&-", "<&- >&- 2>&-"])
def test_no_file_takes_the_place_of_a_closed_stream(zinc, hub, model, model_cache, closed):
    """If one did, the log would be written into it."""
    stock(zinc, hub, model)
    redirected(zinc, closed, "model", "pull", "one", "--debug")
    assert (model_cache / "models/one/model.gguf").read_bytes() == model.read_bytes()
    assert (model_cache / "downloads/one.lock").read_bytes() == b""


def test_logits_are_not_mixed_with_the_log(zinc, model, tmp_path):
    (tmp_path / "ids").write_text("1 2 3")
    args = ["logits", "-m", model, "--tokens", tmp_path / "ids", "--debug", "--out"]
    gpu = ["--backend", mock_module("mock"), "-o", "mock.trace=1"]
    zinc(*args, tmp_path / "want", *gpu)
    assert redirected(zinc, "2>&-", *args, tmp_path / "got", *gpu).returncode == 0
    assert (tmp_path / "got").read_bytes() == (tmp_path / "want").read_bytes()
