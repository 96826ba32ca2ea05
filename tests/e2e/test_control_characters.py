"""Neither a model nor its file can send commands to the terminal."""

import contextlib
import os
import pty
import re
import subprocess

import numpy as np
import pytest

from harness import mock_module
from raw_gguf import gguf, key, string, tensor
from scripting import FORMATS, write_model
from variants import Variant

HOSTILE = "a\x1b]52;c;aGk=\x07b\x9b2Jc\rd\x7f"
ESCAPED = r"a\x1b]52;c;aGk=\x07b\u009b2Jc\rd\x7f"
CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f]")


def screen_of(zinc, *args):
    """All that the command writes to a terminal, without the carriage returns that it adds."""
    ours, theirs = pty.openpty()
    streams = {"stdin": subprocess.DEVNULL, "stdout": theirs, "stderr": theirs}
    with subprocess.Popen(zinc.command(*args), env=zinc.env | {"NO_COLOR": "1"}, **streams):
        os.close(theirs)
        seen = b""
        with contextlib.suppress(OSError):
            while chunk := os.read(ours, 4096):
                seen += chunk
    os.close(ours)
    return seen.decode().replace("\r\n", "\n")


def test_an_answer_and_its_reasoning(zinc, tmp_path):
    form = FORMATS["hermes"]
    ids = write_model(tmp_path / "model", form, form.template())
    said = [bytes([byte]) for byte in f"{HOSTILE}\n\tend".encode()]
    pieces = [b"<think>", *said, b"</think>", *said, b"<|im_end|>"]
    np.array([ids[piece] for piece in pieces], np.int32).tofile(tmp_path / "script")
    command = ["run", tmp_path / "model", "hi", "--backend", mock_module("script")]
    command += ["-o", f"script.file={tmp_path / 'script'}", "-o", "speculation.lookup=0"]
    command += ["-o", "backend.probe=0"]
    screen = screen_of(zinc, *command)
    assert "\x1b]" not in screen and screen.count(f"{ESCAPED}\n\tend\n") == 2
    piped = subprocess.run(zinc.command(*command), env=zinc.env, input=b"", capture_output=True)
    assert piped.stdout.decode() == f"{HOSTILE}\n\tend\n"


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_model_info(zinc, tmp_path, flags):
    name = "k\x9b2J".encode()
    path = tmp_path / "m\x1b[2J.gguf"
    path.write_bytes(gguf([key(name, 8, string(HOSTILE[:-1].encode()))], [tensor(name)]))
    screen = screen_of(zinc, "model", "info", path, *flags)
    assert not CONTROL.search(screen) and screen.lower().count(r"k\u009b2j") == 2


def test_check(zinc, tmp_path):
    variant = Variant.of("qwen3")
    variant.keys["general.architecture"] = HOSTILE
    path = variant.write(tmp_path / "model.gguf")
    screen = screen_of(zinc, "check", path, "--no-self-test", "--backend", "cpu")
    assert not CONTROL.search(screen) and r"a\x1b]52" in screen


def test_a_rendered_template(zinc, tmp_path):
    (tmp_path / "t").write_text(HOSTILE.replace("\r", ""))
    (tmp_path / "v").write_text("{}")
    screen = screen_of(zinc, "template", "--template", tmp_path / "t", "--vars", tmp_path / "v")
    assert screen == ESCAPED.replace(r"\r", "")
