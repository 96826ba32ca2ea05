"""Every command that takes --json gives the version of its schema in each object."""

import json
import re

from serving import Server, small_model


def commands_with_json(zinc):
    """The help is printed from the table of commands."""
    overview = zinc("--help").stdout.partition("Commands:\n")[2].partition("\n\n")[0]
    commands = re.findall(r"^  ([a-z]+(?: [a-z]+)?) +[A-Z]", overview, re.M)
    assert len(commands) == len(overview.splitlines())
    return [x for x in commands if "\n  --json " in zinc(*x.split(), "--help").stdout]


def test_each_object_has_a_schema_version(zinc, tmp_path):
    model = small_model(tmp_path / "model.gguf")
    (text := tmp_path / "text").write_text("A few tokens.")
    server = Server(zinc, tmp_path / "log", model)
    # Each has its arguments, what a line is, and how many lines there are.
    cases = {
        "list": ([], list, 1),
        "model list": ([], list, 1),
        "ps": (["--port", server.port], dict, 1),
        "bench": ([model, "--pp", 2, "--tg", 2, "--runs", 1], dict, 2),
        "perplexity": ([model, "--file", text], dict, 1),
        "model info": ([model], dict, 1),
        "check": (["--no-self-test"], dict, 1),
        "version": ([], dict, 1),
    }
    try:
        assert set(commands_with_json(zinc)) == set(cases)
        for command, (args, kind, count) in cases.items():
            printed = zinc(*command.split(), *args, "--json", "--backend", "cpu").stdout
            lines = [json.loads(line) for line in printed.splitlines()]
            assert [type(line) for line in lines] == [kind] * count, command
            objects = lines[0] if kind is list else lines
            assert {x["schema_version"] for x in objects} == {1}, command
    finally:
        server.close()
