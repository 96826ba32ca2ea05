"""A section's system prompt and thinking switch, in the server and in zinc run."""

import pytest

from serving import HELLO, small_model

TEMPLATE = (
    "{{ enable_thinking }}|{{ reasoning_effort }}|"
    "{% for m in messages %}{{ m.role }}:{{ m.content }}|{% endfor %}"
)
PIRATE = 'Talk like a pirate; # always.\n\n[rules]\n  Say "arr"'
GREEDY = ["hello", "-n", 6, "--temp", 0, "--backend", "cpu"]


@pytest.fixture
def ini(tmp_path):
    small_model(tmp_path / "m.gguf", TEMPLATE)
    path = tmp_path / "zinc.ini"
    text = (
        f'[model.pirate]\npath = m.gguf\nsystem_prompt = """\n{PIRATE}""" ; a comment\n'
        "think = high\n[model.plain]\npath = m.gguf\n"
    )
    path.write_bytes(text.replace("\n", "\r\n").encode())
    return path


def test_a_request_overrules_its_models_defaults(serve, ini):
    server = serve("--config", ini, "-c", 256)
    own = [{"role": "system", "content": "No."}, *HELLO]
    assert server.prompt(HELLO, model="pirate") == f"True|high|system:{PIRATE}|user:hello|"
    assert server.prompt(own, model="pirate", think=False) == "False||system:No.|user:hello|"
    assert server.prompt(own, model="pirate", reasoning_effort="low").startswith("True|low|")
    assert server.prompt(HELLO, model="plain") == "||user:hello|"


def test_run_knows_sections(zinc, ini):
    def answer(model, *flags):
        return zinc("run", model, *GREEDY, "--config", ini, *flags).stdout

    file = ini.with_name("m.gguf")
    pirate = answer(file, "--system-prompt", PIRATE, "--think", "high")
    assert answer("Pirate") == pirate != answer("plain")
    assert answer("pirate", "--system-prompt", "", "--think", "auto") == answer(file)
    assert answer("given", f"-o=model.given.path={file}") == answer(file)
    zinc("model", "add", file, "mine")
    assert answer("mine", "-o=model.mine.system_prompt=No.") == answer(
        file, "--system-prompt", "No."
    )
    assert zinc.json("model", "info", "plain", "--config", ini)["tensors"]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (b'system_prompt = """a\nb\n', ':2: a value that starts with """ must end with it'),
        (b'system_prompt = """a\nb""" c\n', ":3: only a comment may follow"),
        (b'system_prompt = """a\nb"""\nnonsense\n', ":4: expected [section]"),
        (b'system_prompt = """a\nb"""\nthink = hard\n', ":4: model.think must be"),
        (b"system_prompt = caf\xe9\n", ":2: the system message is not UTF-8 at byte 4"),
    ],
)
def test_an_error_gives_its_line(zinc, ini, text, says):
    ini.write_bytes(b"[model]\n" + text)
    assert says in zinc.error("version", "--config", ini, status=2)


def test_a_template_from_a_file_takes_the_place_of_the_models(zinc, serve, ini):
    own, bare = ini.with_name("m.gguf"), small_model(ini.with_name("bare.gguf"), "")
    file = ini.with_name("t.jinja")
    file.write_text(TEMPLATE + "\r\n", encoding="utf-16")
    assert zinc("run", bare, *GREEDY, "--chat-template", file).stdout == (
        zinc("run", own, *GREEDY).stdout
    )
    file.write_text("<{{ messages[0].content }}>")
    ini.write_text(ini.read_text() + "[model.other]\npath = m.gguf\nchat_template = t.jinja\n")
    server = serve("--config", ini, "-c", 256)
    assert server.prompt(HELLO, model="other") == "<hello>"
    assert server.prompt(HELLO, model="plain") == "||user:hello|"


@pytest.mark.parametrize(
    "text, says",
    [
        ("", "is no Jinja template"),
        ("{{ .System }} {{ .Prompt }}", "is no Jinja template"),
        ('{"chat_template": "{{ messages }}"}', "is no Jinja template"),
        ("<!DOCTYPE html><p>Sign in to read your messages", "is no Jinja template"),
        ('"{% for m in messages %}{{ m.content }}\\n{% endfor %}"\n', "holds a JSON string"),
        ('"{{ messages[0][\\"content\\"] }}"', "holds a JSON string"),
        ("\n{% for m in messages %}", "line 2"),
        (None, "cannot"),
    ],
)
def test_a_bad_template_file_is_named(zinc, ini, text, says):
    file = ini.with_name("t.jinja")
    if text is not None:
        file.write_text(text)
    error = zinc.error("run", ini.with_name("m.gguf"), *GREEDY, "--chat-template", file)
    assert says in error and "t.jinja" in error
