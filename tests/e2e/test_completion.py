"""Completion, through the real shells, and the man page."""

import shlex
import shutil
import subprocess

import pytest

CASES = {
    "mo": ["model"],
    "model p": ["pull"],
    "-t 2 backend ": ["list", "test"],
    "model use smollm2-1": ["smollm2-135m"],
    "run --kv-type f": ["f16", "f32"],
    "bench --dep": ["--depth"],
    "run --dep": [],
    "serve -o server.por": ["server.port"],
    "run here": ["here.gguf"],
    "run -n here": [],
}
# zsh completes only on a terminal, so its two helpers are replaced by ones that print.
DRIVERS = {
    "bash": "source ./script; COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))\n"
    '_zinc zinc "${{COMP_WORDS[-1]}}"; printf "%s\\n" "${{COMPREPLY[@]}}"',
    "zsh": "_files() {{ print -l -- $words[-1]*(N) }}\n"
    "_describe() {{ print -l -- ${{${{(P)2}}%%:*}} }}\n"
    "words=({words}); CURRENT=$#words; source ./script",
    "fish": "source ./script; complete -C {line} | cut -f1",
}


def run(zinc, folder, *command):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    env = zinc.env | {"PATH": f"{zinc.path.parent}:{zinc.env['PATH']}", "MANWIDTH": "200"}
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


@pytest.mark.parametrize("shell", DRIVERS)
def test_completion(zinc, tmp_path, shell):
    (tmp_path / "script").write_text(zinc("help", shell).stdout)
    (tmp_path / "here.gguf").touch()
    for line, want in CASES.items():
        words = shlex.join(["zinc", *line.split(" ")])
        script = DRIVERS[shell].format(words=words, line=shlex.quote(f"zinc {line}"))
        done = run(zinc, tmp_path, shell, "-c", script)
        assert sorted(done.stdout.split()) == want, (line, done.stderr)


def test_the_man_page(zinc, tmp_path):
    (tmp_path / "zinc.1").write_text(zinc("help", "man").stdout)
    assert "\\-\\-kv\\-type" in (tmp_path / "zinc.1").read_text()
    done = run(zinc, tmp_path, "groff", "-man", "-Tascii", "-ww", "-P-cbou", "zinc.1")
    assert done.stderr == "" and "model pull" in done.stdout and "server.port" in done.stdout
