"""zinc template, against Jinja2 set up as Hugging Face Transformers does."""

import json
import subprocess
from datetime import datetime

import jinja2
import pytest
from jinja2.sandbox import ImmutableSandboxedEnvironment

NOW = "2026-03-05T09:07:00"
VARIABLES = {
    "s": "  Héllo, wörld\u3000\n",
    "n": 7,
    "nothing": None,
    "xs": [3, 1, 2],
    "d": {"b": 1, "A": [1.0, True, None], "items": "q'\"\n\x00\x7f\xa0é😀<&>", "e": {}, "f": []},
    "ms": [
        {"role": "user", "content": "b", "f": {"name": "x"}},
        {"role": "assistant", "content": "A"},
        {"role": "user", "content": "a", "f": {"name": "y"}},
    ],
    "reals": [0.1, 1e-5, 1e16, 1e15, -2.5e-7, 123456789.125, 1 / 3, 0.0, 5e-324, 1e22, 100.0],
}

EXPRESSIONS = r"""
1 + 2 * 3 - 4, 7 / 2, -7 // 2, -7 % 3, 7.5 % -2, 7.5 // 2, 2 ** 10, 2 ** -1, -n ** 2, true + 1
'a' ~ 1 ~ none ~ missing, 'a' 'b', 'ab' * 2, 2 * [1], xs + [4], n * 2 ~ 'x', +n, 1e3
1 < 2 < 3, 3 > 2 > 2, 1 == 1.0, 'a' <= 'b', [1, 2] < [1, 3], n != 7, n >= 7, d == d, xs == (3, 1, 2)
'é' in s, 2 in xs, 'b' not in d, 1 in missing, not n in xs, none == missing
0 or 'x', '' and 1, n and xs, missing or none, not missing, 1 if xs else 2, (1 if false) ~ '.'
xs[-1], xs[1:], xs[::-1], xs[:-5], xs[5:0:-2], xs[::9], s[3], s[2:7], s[::-2], s[-2], xs.0
xs[9] is defined, d.zz is defined, nothing.x is defined, d['items'], d.A.1, d.e['items'] is defined
d, (), (1,), {'a': {'b': 1}}, {1: 2, 1: 3}, "it's", reals
'\x41\u00e9\U0001F600\101\n\t\\\'\q'
d | tojson, reals | tojson, {1: none, true: 2} | tojson, 'x' | tojson
d | tojson(indent=2), d | tojson(ensure_ascii=true, sort_keys=true, separators=(',', ':'))
s | trim, s | upper, s | lower, s | length, 'xax' | trim('x'), n | string, 'a b-c' | title
'hELLO' | capitalize, s | replace('l', 'L', 2), 'ab' | replace('', '-'), d['items'] | e | length
missing | default('x'), '' | default('x'), '' | d('x', true), none | default(1), missing | length
'12' | int, '1.9' | int, 'x' | int(5), -2.7 | int, none | int, '2.5' | float, -3 | abs, n | float
'a\n\nb\n' | indent(2), 'a\nb' | indent('>', true), 'a\n\nb' | indent(blank=true)
'%s=%d %r%%' % ('a', 1, 'b'), '%s' % n, '%s-%s' | format(1, 2)
'{} {}{{}}'.format(1, 'a'), '{1}{0}{k}'.format('a', 'b', k=xs)
xs | sort, xs | sort(reverse=true)
ms | sort(attribute='content') | map(attribute='content') | list
d | dictsort | map('first') | list, {'a': 2, 'B': 1} | dictsort(true)
{'a': 2, 'b': 1} | dictsort(by='value')
xs | min, xs | max, xs | sum, xs | first, xs | last, xs | reverse | list
'aé' | reverse, 'aé' | list
['a', 'A', 'b'] | unique | list, xs | join(', '), ms | join('/', attribute='role'), d | list
ms | selectattr('role', 'equalto', 'user') | list | length, ms | rejectattr('f') | list
xs | select('odd') | list, xs | reject('in', [1]) | list, [0, 1] | select | list
none | select | list
ms | selectattr('f') | map(attribute='f.name') | list, ms | map(attribute='f', default=0) | list
['a '] | map('trim') | map('replace', 'a', 'b') | list, d.e | items | list, missing | items | list
n is number, n is integer, n is float, true is boolean, true is true, 0 is false, none is none
s is iterable, d is mapping, d is sequence, n is not iterable, missing is undefined, s is string
n is divisibleby 7, n is even, n is gt(3), n is in xs, false is sameas false, range is callable
s.split(), s.split(', '), 'a,b,c'.split(',', 1), ' a b c '.split(none, 1), ''.split(',')
s.strip(), s.lstrip(), s.rstrip(), s.strip(' H\n'), s.find('w'), s.count('l'), '-'.join(['a', 'b'])
s.startswith(' '), s.endswith(('x', '\n')), 'a\r\nb\n'.splitlines(), s.replace(' ', '').upper()
d.get('b'), d.get('z'), d.get('z', 1), d.keys() | list, d.values() | list, d.items() | list
range(3) | list, range(5, 0, -2) | list, range(2, 2) | list, dict(a=1), strftime_now('%a %d %b %Y')
"""

STATEMENTS = [
    "a\n  {% if n %}\n  b\n  {% endif %}\n  {# c #}\n  {{ n }}\n\n",
    " a \n {%- if n -%} \n b {{- n -}} c {#- x -#} d\n  {%+ endif +%}\ne\r\nf",
    "  {% if n %}  {% endif %}x {% if n %}y{% endif %} {{ n }}  {% if n %}z{% endif %}",
    "{% if n < 1 %}a{% elif n < 8 %}b{% else %}c{% endif %}{ } %} {{ '}}' }}",
    "{% for x in xs %}{{ loop.index, loop.index0, loop.revindex, loop.first, loop.last }}"
    "{{ loop.length }}{{ loop.previtem }}{{ loop.nextitem }}{% endfor %}",
    "{% for x in xs if x > 1 %}{{ x }}{{ loop.last }}{% endfor %}"
    "{% for x in missing %}a{% else %}b{% endfor %}",
    "{% for k, v in d.items() %}{{ k }}{% for c in k %}{{ loop.index }}{% endfor %}{% endfor %}",
    "{% for x in range(9) %}{% if x == 1 %}{% continue %}{% elif x == 3 %}{% break %}{% endif %}"
    "{{ x }}{% endfor %}",
    "{% set y = 1 %}{% for x in xs %}{{ y }}{% set y = x %}{{ y }}{% endfor %}{{ y }}{{ x }}",
    "{% set ns = namespace(t='') %}{% for x in xs %}{% set ns.t = ns.t ~ x %}{% endfor %}"
    "{% set a = ns.t + 'a' %}{% set b = ns.t + 'b' %}{{ a }}{{ b }}{{ ns.t }}",
    "{% set a, (b, c) = 1, (2, 3) %}{{ a + b + c }}{% set t | upper %} x{{ n }}{% endset %}{{ t }}",
    "{% filter trim | upper %} a {{ n }} {% endfilter %}{% raw %}{{ n }}{% if %}{% endraw %}",
    "{% macro f(a, b=a + 1, c=0) %}{{ a, b, c, n, x }}{% endmacro %}"
    "{% for x in [1] %}{{ f(1) }}{{ f(1, c=2) }}{% endfor %}",
    "{% macro f(k) %}{{ k }}{{ f(k - 1) if k }}{% endmacro %}{{ f(20) | length }}",
    "{% for x in xs %}{% macro f() %}{{ x }}{% endmacro %}{{ f() }}{% endfor %}",
    "{% if false %}{{ n | novel }}{% endif %}ok",
]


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


LIMITS = {
    "parentheses": ("{{ " + "(" * 50_000 + " }}", "nests over 256 deep"),
    "negations": ("{{ " + "not " * 50_000 + "1 }}", "nests over 256 deep"),
    "a long sum": ("{{ " + "1+" * 50_000 + "1 }}", "nests over 256 deep"),
    "blocks": ("{% if 1 %}" * 50_000, "nests over 256 deep"),
    "recursion": ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "nests over 256 deep"),
    "deep data": (
        "{% set ns = namespace(x=[]) %}{% for i in range(9999) %}{% set ns.x = [ns.x] %}"
        "{% endfor %}{{ ns.x }}",
        "nests over 256 deep",
    ),
    "steps": (
        "{% set r = range(99999) %}{% for a in r %}{% for b in r %}{% break %}{% endfor %}"
        "{% endfor %}",
        "over 100000000 steps",
    ),
    "output": ("{{ 'x' * 1000 * 1000000 }}", "over 64 MiB of text"),
    "an integer": ("{{ 2 ** 64 }}", "does not fit in 64 bits"),
    "source": ("x" * 1_100_000, "over 1024 KiB long"),
}


@pytest.mark.parametrize("name", LIMITS)
def test_limits(zinc, arguments, name):
    source, says = LIMITS[name]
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
