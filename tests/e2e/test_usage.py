"""Flags, settings and help."""

import re

import pytest

from harness import REPO

BAD_USAGE = [
    (["rnu"], "the nearest is 'run'"),
    (["backend", "lst"], "the nearest is 'backend list'"),
    (["backend"], "zinc backend needs one of these after it: list, test"),
    (["model"], "zinc model needs one of these after it: list, pull, add, use, active, rm"),
    (["backend", "test"], "usage: zinc backend test NAME|PATH"),
    (["run", "--tmp", "1"], "the nearest is '--temp'"),
    (["run", "--banana"], "unknown flag '--banana'; see zinc run --help"),
    (["run", "--runz", "1"], "unknown flag '--runz'; see zinc run --help"),
    (["--runz", "1", "bench"], "the nearest is '--runs'"),
    (["run", "--ctx-size", "1"], "; use -c"),
    (["serve", "-ngl", "99"], "puts on the GPU all that fits"),
    (["run", "--format", "json"], "takes --json-schema"),
    (["run", "-p", "Why?"], "-p is the port, and --prompt the prompt"),
    (["run", "--think"], "needs a value: auto|on|off|"),
    (["serve", "--json-schema", "s.json"], "which is for zinc run"),
    (["run", "-o", "model.banana=1"], "'model.banana'; see zinc help settings"),
    (["show", "x"], "use zinc model info"),
    (["info"], "the nearest is 'model info'"),
    (["llama3.2:3b"], "put run before it"),
    (["banana"], "unknown command 'banana'; see zinc --help"),
    (["run", "--temp"], "--temp needs a value"),
    (["run", "--raw=1"], "--raw takes no value"),
    (["run", "--temp", "warm"], "sampling.temperature must be a number from 0 to 100"),
    (["run", "--temp", "nan"], "must be a number"),
    (["run", "--top-p", "1.5"], "from 0 to 1, not '1.5'"),
    (["run", "-c", "1.5"], "must be a whole number"),
    (["run", "-c", "99999999999999999999"], "must be a whole number"),
    (["run", "--kv-type", "f1"], "one of f16|q8|f32"),
    (["run", "-o", "model.contxt=1"], "the nearest is 'model.context'"),
    (["run", "-o", "model.top_k=1"], "the nearest is 'sampling.top_k'"),
    (["run", "-o", "temperature=1"], "the nearest is 'sampling.temperature'"),
    (["run", "-o", "backend.probe"], "-o takes section.key=value"),
    (["run", "-o", "backend.probe=2"], "must be 0 or 1"),
    (["run"], "no model was given"),
    (["run", "-hf", "a/b", "-m", "m.gguf"], "-hf contradicts -m"),
    (["run", "-hf", "a/../b"], "-hf takes OWNER/REPO[:QUANT]"),
    (["embed", "m.gguf", "two", "words"], "quote text that has spaces"),
    (["run", "m.gguf", "--prompt", "two", "words"], "one prompt in quotes"),
    (["run", "-m", "m.gguf", "two", "words"], "one prompt in quotes"),
    (["run", "m.gguf", "x", "--raw", "--chat"], "contradict"),
    (["run", "m.gguf", "x", "--raw", "--system-prompt", "y"], "needs the chat template"),
    (["run", "m.gguf", "--json"], "'run' does not take --json"),
    (["logits", "m.gguf"], "needs --tokens"),
    (["logits", "m.gguf", "--tokens", "t", "--out", "o", "--chunk", "0"], "from 1 to"),
    (["bench", "-m", "a.gguf", "b.gguf"], "give one model"),
    (["bench", "m.gguf", "--pp", "1,,2"], "separated by commas"),
    (["bench", "m.gguf", "--report", "--json"], "leave out it or --json"),
    (["bench", "m.gguf", "--pp", "0", "--tg", "0"], "nothing to time"),
    (["perplexity", "m.gguf", "--against", "cpu"], "--against takes 'reference'"),
]


@pytest.mark.parametrize(("args", "says"), BAD_USAGE, ids=[" ".join(a) for a, _ in BAD_USAGE])
def test_bad_usage(zinc, args, says):
    assert says in zinc.error(*args, status=2)


def test_the_settings_page_is_current(zinc):
    page = (REPO / "docs/settings.md").read_text()
    assert zinc("help", "settings").stdout == page, "zinc help settings > docs/settings.md"


def test_every_command_and_flag_is_documented(zinc):
    manual = "".join(page.read_text() for page in (REPO / "docs").glob("*.md"))
    overview = zinc("--help").stdout
    commands = re.findall(r"^  ([a-z]+(?: [a-z]+)?) +[A-Z]", overview, re.M)
    assert {"run", "backend test"} <= set(commands)
    for command in commands:
        own = zinc(*command.split(), "--help").stdout.split("Flags for every command")[0]
        assert f"zinc {command}" in manual
        for flag in re.findall(r"^  (--[a-z-]+)", own, re.M):
            assert flag in manual, f"{command} {flag}"


def test_a_commands_help_has_the_flags_that_matter_to_it(zinc):
    def flags(*command):
        return re.findall(r"^  (?:-\w+, )?(--[a-z-]+)", zinc(*command, "--help").stdout, re.M)

    run, serve = flags("run"), flags("serve")
    assert run.index("--file") < run.index("--think") < run.index("--temp") < run.index("--config")
    assert serve.index("--port") < serve.index("--context")
    assert "--port" not in run and "--json-schema" not in serve and "--temp" not in flags("list")


def test_version(zinc):
    labels = [line.split()[0] for line in zinc("--version").stdout.splitlines()]
    assert labels == ["zinc", "commit:", "target:", "optimize:", "backends:"]
    report = zinc.json("--version")
    assert report["schema_version"] == 1 and report["build"]["backend"].startswith("cpu")


def test_the_environment_sets_a_value_and_a_flag_beats_it(zinc, tiny_model):
    quiet = ["run", tiny_model(), "hi", "-n", 1, "--backend", "cpu", "--quiet"]
    assert zinc(*quiet).stderr == ""
    assert "info(" in zinc(*quiet, env={"ZINC_DEBUG": "1"}).stderr
    assert zinc(*quiet, "-o", "log.debug=0", env={"ZINC_DEBUG": "1"}).stderr == ""
    assert "ZINC_DEBUG: " in zinc(*quiet, env={"ZINC_DEBUG": "loud"}, status=2).stderr


def test_help_on_a_first_word_lists_the_commands(zinc):
    assert zinc("model", "--help").stdout == zinc("help", "backend").stdout == zinc("-h").stdout


def test_no_library_is_loaded_from_the_working_directory(zinc, tmp_path, monkeypatch):
    (tmp_path / "libjansson.so.4").write_text("a file of some project's that only has the name")
    monkeypatch.chdir(tmp_path)
    assert zinc("--version").stdout.startswith("zinc ")
