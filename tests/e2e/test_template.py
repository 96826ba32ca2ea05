"""zinc template, against Jinja2 set up as Hugging Face Transformers does."""

import json
import subprocess
from datetime import datetime

import jinja2
import pytest
from jinja2.sandbox import ImmutableSandboxedEnvironment

from jinja_samples import EXPRESSIONS, STATEMENTS, VARIABLES

NOW = "2026-03-05T09:07:00"


def jinja2_render(source):
    def tojson(value, ensure_ascii=False, **options):
        return json.dumps(value, ensure_ascii=ensure_ascii, **options)

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = tojson
    environment.globals["strftime_now"] = datetime.fromisoformat(NOW).strftime
    return environment.from_string(source).render(VARIABLES)


def exact_output(zinc, arguments):
    """With no translation of line ends."""
    return subprocess.check_output(zinc.command(*arguments), env=zinc.env).decode()


@pytest.fixture
def arguments(tmp_path):
    def write(source, variables=VARIABLES):
        template, values = tmp_path / "t.jinja", tmp_path / "v.json"
        template.write_bytes(source.encode())
        values.write_text(json.dumps(variables))
        return "template", "--template", template, "--vars", values, "--now", NOW

    return write


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@pytest.mark.parametrize(
    "source", [f"{{{{ {line} }}}}" for line in EXPRESSIONS.strip().split("\n")] + STATEMENTS
)
def test_matches_jinja2(zinc, arguments, source):
    assert exact_output(zinc, arguments(source)) == jinja2_render(source)


def test_generation_prints_its_body(zinc, arguments):
    assert zinc(*arguments("a{% generation %}{{ n }}{% endgeneration %}")).stdout == "a7"


@pytest.mark.parametrize(
    ("source", "says"),
    [
        ("\n{{ missing.x }}", "line 2: 'missing' is undefined"),
        ("{{ 'a' + xs }}", "cannot work out str + list"),
        ("{{ 1 // 0 }}", "division by zero"),
        ("{{ 1 < 'a' }}", "cannot compare int with str"),
        ("{{ xs.append(1) }}", "the method 'append' of list is not supported"),
        ("{{ n | novel }}", "the filter 'novel' is not supported"),
        ("{{ missing | tojson }}", "'missing' is undefined"),
        ("{% for x in n %}{% endfor %}", "cannot loop over int"),
        ("{% set a, b = xs %}", "cannot unpack 3 values"),
        ("{% set d.b = 1 %}", "cannot set an attribute of dict"),
        ("{% macro f(a) %}{% endmacro %}{{ f(b=1) }}", "does not take these arguments"),
        ("{% if n %}", "expected 'endif' before the end"),
        ("{% if n %}\n\n{% endfor %}", "line 3: expected 'endif', not 'endfor'"),
        ("{% endif %}", "'endif' closes nothing"),
        ("{% break %}", "outside a loop"),
        ("{% include 'x' %}", "the tag 'include' is not supported"),
        ("{{ 'a }}", "a string is not closed"),
        ("{{ n", "a tag is not closed"),
        ("{# n", "a comment is not closed"),
        ("{{ n + }}", "expected a value, not '}}'"),
        ("{{ range(100001) }}", "a range has over 100000 items"),
    ],
)
def test_fails_where_jinja2_does(zinc, arguments, source, says):
    with pytest.raises((jinja2.TemplateError, ArithmeticError, SyntaxError, TypeError, ValueError)):
        jinja2_render(source)
    assert says in zinc.error(*arguments(source))


def test_building_a_long_prompt_by_concatenation_stays_within_the_limits(zinc, arguments):
    source = (
        "{% set ns = namespace(t='') %}{% for i in range(5000) %}{% set ns.t = ns.t + m %}"
        "{% endfor %}{{ ns.t | length }}"
    )
    assert zinc(*arguments(source, {"m": "x" * 2000})).stdout == "10000000"


def test_raise_exception(zinc, arguments):
    assert zinc.error(*arguments("a{{ raise_exception('No ' ~ n) }}")).endswith("t.jinja: No 7")


def test_bad_arguments(zinc, arguments):
    assert "give an object" in zinc.error(*arguments("", []))
    assert "--now takes a time" in zinc.error(*arguments(""), "--now", "2026-02-30", status=2)
    assert "--template" in zinc.error("template", status=2)


def test_published_templates(zinc, arguments, shared_data):
    conversations = json.loads((shared_data / "conversations.json").read_text())
    index = json.loads((shared_data / "templates/index.json").read_text())
    assert index and conversations
    for name, tokens in index.items():
        source = (shared_data / f"templates/{name}.jinja").read_bytes().decode()
        expected = json.loads((shared_data / f"expected/{name}.json").read_text())
        for conversation in conversations:
            names = ["messages", "add_generation_prompt", "tools", "documents"]
            variables = {key: conversation.get(key) for key in names}
            command = arguments(source, variables | conversation["kwargs"] | tokens)
            want, case = expected[conversation["name"]], (name, conversation["name"])
            if "text" in want:
                assert exact_output(zinc, command) == want["text"], case
            else:
                line = zinc.error(*command)
                assert want["error"] != "raised" or line.endswith(want["message"]), case
