"""Templates that use all of the Jinja that zinc supports, and their variables."""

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
range(4, 9) | list, range(40, 36, -1) | list, range(2, -1, -1) | list, range(1, -3, -1) | list
d is sameas d, d.e is sameas {}, range(99) | sum, range(-2, 1) | list, range(100001, 100003) | list
range(3) | list, range(5, 0, -2) | list, range(2, 2) | list, dict(a=1), strftime_now('%a %d %b %Y')
"""

STATEMENTS = [
    "{% macro m(x) %}<{{ x + x }}>{% endmacro %}{{ 'a' + m('b') + (m(m('c')) + 'd') }}{{ m(1) }}"
    "{{ [1] + [2] + xs }}{{ 1 + 2 + n }}{{ ('e' + m('f')) | length }}{{ m('g') + m('h')[1:] }}",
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
