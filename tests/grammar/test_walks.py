"""Random answers under the mask, read by parsers of their own and judged by jsonschema."""

import itertools
import json
import math
import re

import jsonschema
import pytest

from schemas import BOOLEAN, NULL, SCHEMAS, integer, record

JSON, PARAMETERS, GEMMA = range(3)
QUOTE = '<|"|>'
OPEN_SCHEMAS = {
    "any object": {"type": "object"},
    "map": {"type": "object", "additionalProperties": integer(0, 9), "minProperties": 2},
    "extras": record({"ab": BOOLEAN}, a={"type": "string"})
    | {"additionalProperties": NULL, "maxProperties": 3},
}
EVERY_SCHEMA = pytest.mark.parametrize("name", [*SCHEMAS, *OPEN_SCHEMAS])


def distinct(pairs):
    assert len(dict(pairs)) == len(pairs), pairs
    return dict(pairs)


def in_range(number):
    assert -(2**63) <= number < 2**63 if isinstance(number, int) else math.isfinite(number)
    return number


def read_json(answer):
    value = json.loads(
        answer,
        object_pairs_hook=distinct,
        parse_int=lambda digits: in_range(int(digits)),
        parse_float=lambda digits: in_range(float(digits)),
    )
    json.dumps(value, ensure_ascii=False).encode()  # no lone surrogate
    return value


def read_gemma(answer):
    parts = answer.split(QUOTE)
    parts[1::2] = map(json.dumps, parts[1::2])
    key = re.compile(r"(?<=[{,])([^:,{}]+):")
    parts[::2] = (key.sub(lambda m: json.dumps(m[1]) + ":", part) for part in parts[::2])
    return read_json("".join(parts))


def validator_of(schema):
    checker = jsonschema.FormatChecker()
    return jsonschema.Draft202012Validator(schema, format_checker=checker)


def readings_of_parameters(answer):
    """Each member's text, and its value if that is JSON."""
    end = r"\n?</parameter>\s*(?=<parameter=|</function>)"
    member = re.compile(rf"<parameter=([^>]*)>\n(.*?){end}", re.DOTALL)
    assert member.sub("", answer) == "</function>"
    for key, raw in member.findall(answer):
        try:
            yield key, [json.loads(raw), raw]
        except ValueError:
            yield key, [raw]


def finished(reply):
    answers = [answer for answer in reply["walks"] if answer is not None]
    assert len(answers) >= len(reply["walks"]) / 4
    return answers


@EVERY_SCHEMA
@pytest.mark.parametrize(("syntax", "read"), [(JSON, read_json), (GEMMA, read_gemma)])
def test_answers_are_valid(walker, name, syntax, read):
    schema = (SCHEMAS | OPEN_SCHEMAS)[name]
    validator = validator_of(schema)
    values = [read(a) for a in finished(walker(schema=schema, syntax=syntax, walks=12, checks=150))]
    for value in values:
        validator.validate(value)
    if syntax == JSON:
        # And any usual layout of them, in another order, can be written. Exponents, huge
        # reals and control characters are not allowed everywhere.
        layouts = [{}, {"indent": 2, "sort_keys": True}, {"separators": (",", ":")}]
        texts = [json.dumps(v, ensure_ascii=False, **form) for v in values for form in layouts]
        texts = [t for t in texts if not re.search(r"\de[+-]\d|\d{16}\.|\\u00[01]", t)]
        verdicts = walker(schema=schema, texts=texts)["texts"]
        assert [t for t, verdict in zip(texts, verdicts, strict=True) if verdict != "whole"] == []


@EVERY_SCHEMA
def test_parameters_are_valid(walker, name):
    schema = (SCHEMAS | OPEN_SCHEMAS)[name]
    validator = validator_of(schema)
    reply = walker(schema=schema, syntax=PARAMETERS, suffix="</function>", walks=12, checks=200)
    for answer in finished(reply):
        readings = distinct(list(readings_of_parameters(answer)))
        values = (
            dict(zip(readings, v, strict=True)) for v in itertools.product(*readings.values())
        )
        assert any(map(validator.is_valid, values)), answer
