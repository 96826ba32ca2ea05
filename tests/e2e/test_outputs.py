"""An output file is never an input, and appears whole or not at all."""

import resource
import subprocess

import pytest

from hf_folder import Folder
from text_samples import byte_level
from variants import Variant

CPU = ["--backend", "cpu", "-t", 1]
FLAGS = ["--graph-dot", "--graph-report", "--out"]


@pytest.fixture
def work(tmp_path):
    (folder := tmp_path / "work").mkdir()
    Variant.of("qwen3").write(folder / "a.gguf")
    (folder / "ids").write_text("1 2 3 4")
    (folder / "zinc.ini").write_text("[sampling]\nseed = 1\n")
    return folder


def writing(work, flag, path, model="a.gguf"):
    command = ["logits", "--tokens", work / "ids"] if flag == "--out" else ["run"]
    return [*command, work / model, *CPU, "--config", work / "zinc.ini", flag, path]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("flag", FLAGS)
def test_an_input_is_never_overwritten(zinc, work, flag):
    (work / "soft").symlink_to("a.gguf")
    (work / "hard").hardlink_to(work / "a.gguf")
    parts = Variant.of("qwen3").write_split(work, 2)
    before = contents(work)
    inputs = ["a.gguf", "soft", "hard", "zinc.ini", *["ids"] * (flag == "--out")]
    for model, name in [*(("a.gguf", x) for x in inputs), (parts[0].name, parts[1].name)]:
        assert "would overwrite" in zinc.error(*writing(work, flag, work / name, model), status=2)
    assert contents(work) == before


def test_standard_input_and_another_output_are_not_overwritten(zinc, work):
    with open(work / "ids") as prompt:
        command = zinc.command(*writing(work, "--graph-dot", work / "ids"), "-n", 1)
        assert subprocess.run(command, env=zinc.env, stdin=prompt).returncode == 2
    assert (work / "ids").read_text() == "1 2 3 4"
    both = [*writing(work, "--graph-dot", work / "g"), "--graph-report", work / "g"]
    assert "also given to --graph-report" in zinc.error(*both, status=2)


@pytest.mark.parametrize("flag", FLAGS)
def test_a_failure_to_write_keeps_the_old_file(zinc, work, flag):
    (work / "old").write_text("old")
    before = contents(work)
    done = subprocess.run(
        zinc.command(*writing(work, flag, work / "old")),
        env=zinc.env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
    )
    assert done.returncode == 1 and b"File too large" in done.stderr
    assert contents(work) == before


def test_a_link_permissions_and_redirections_are_kept(zinc, work):
    (old := work / "old").write_text("old")
    old.chmod(0o600)
    (work / "link").symlink_to("old")
    zinc(*writing(work, "--graph-dot", work / "link"))
    graph = old.read_text()
    assert graph.startswith("digraph") and old.stat().st_mode & 0o777 == 0o600
    command = writing(work, "--graph-dot", "/dev/stdout")
    assert zinc(*command).stdout == graph
    with old.open("a") as appended:
        subprocess.run(zinc.command(*command), env=zinc.env, input=b"", stdout=appended, check=True)
    assert old.read_text() == graph * 2


def test_convert_does_not_overwrite_its_source(zinc, tmp_path):
    source = Folder.of("Llama", byte_level(300)).write(tmp_path / "source")
    before = contents(source)
    for name in before:
        assert "would overwrite" in zinc.error(
            "convert", source, source / name, "--type", "f16", status=2
        )
    assert contents(source) == before
    for _ in range(2):
        zinc("convert", source, source / "model.gguf", "--type", "f16")
