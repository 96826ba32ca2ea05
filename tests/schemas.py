"""Schemas for constrained decoding. All are objects, and all are so bounded that a model with
random weights ends its answer, mostly within a few hundred tokens."""

from typing import Any

Schema = dict[str, Any]


def record(optional: Schema | None = None, **required: Schema | bool) -> Schema:
    return {
        "type": "object",
        "properties": required | (optional or {}),
        "required": list(required),
        "additionalProperties": False,
    }


def text(most: int, least: int = 0) -> Schema:
    return {"type": "string", "minLength": least, "maxLength": most}


def integer(least: int, most: int) -> Schema:
    return {"type": "integer", "minimum": least, "maximum": most}


def array(items: Schema, most: int, least: int = 0) -> Schema:
    return {"type": "array", "items": items, "minItems": least, "maxItems": most}


def ref(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


BOOLEAN, NULL = {"type": "boolean"}, {"type": "null"}

SCHEMAS: dict[str, Schema] = {
    "person": record(name=text(12, 1), age=integer(0, 120), member=BOOLEAN),
    "optional members": record({"b": text(4), "ab": BOOLEAN, "abc": NULL}, a=integer(-5, 5)),
    "enums": record(
        unit={"enum": ["celsius", "fahrenheit", "cel", 'a "b"', "日本語"]},
        mixed={"enum": [1, 10, 2.5, None, True, "x"]},
        version={"const": 3},
    ),
    "listed containers": record(
        shape={"enum": [[1, [2, "a"]], {"k": [], "j": {"x": None}}, []]},
        narrowed={"type": "string", "maxLength": 2, "enum": ["a", "abc", 4]},
    ),
    "integers": record(
        wide={"type": "integer"},
        negative=integer(-1234, -17),
        open={"type": "integer", "exclusiveMinimum": 9, "exclusiveMaximum": 101},
        safe=integer(-(2**53) + 1, 2**53 - 1),
    ),
    "numbers": record(
        wide={"type": "number"},
        share={"type": "number", "minimum": 0, "maximum": 1},
        positive={"type": "number", "exclusiveMinimum": 0},
        narrow={"type": "number", "exclusiveMinimum": -0.25, "exclusiveMaximum": 0.1},
    ),
    "lengths": record(exact=text(3, 3), empty=text(0), long=text(40, 20)),
    "arrays": record(tags=array(text(5), 3, 1), none=array(BOOLEAN, 0), pair=array(NULL, 2, 2)),
    "matrix": record(rows=array(array(integer(0, 9), 3, 2), 3, 1)),
    "tuple": record(
        point={"type": "array", "prefixItems": [text(2), integer(1, 3), BOOLEAN], "items": False},
        rest=array(NULL, 4, 2) | {"prefixItems": [{"const": "head"}]},
    ),
    "nested": record(a=record(b=record(c=array(record(d=text(3)), 2)))),
    "type lists": record(
        maybe={"type": ["string", "null"], "maxLength": 4},
        either={"type": ["integer", "boolean"], "minimum": 3, "maximum": 40},
    ),
    "any of": record(value={"anyOf": [text(3), integer(1, 5), array(BOOLEAN, 2), NULL]}),
    "overlapping objects": {
        "anyOf": [record(a=text(2), b=BOOLEAN), record(a=text(5, 2), c=NULL), record(b=NULL)]
    },
    "any of with siblings": record({"email": text(4), "phone": integer(0, 999)})
    | {"anyOf": [{"required": ["email"]}, {"required": ["phone"]}]},
    "tagged union": record(pet={"oneOf": [ref("cat"), ref("dog")]})
    | {
        "$defs": {
            "cat": record(kind={"const": "cat"}, lives=integer(1, 9)),
            "dog": record(kind={"const": "dog"}, name=text(4)),
        }
    },
    "all of": {
        "allOf": [
            {"type": "object", "properties": {"n": integer(0, 50)}, "required": ["n"]},
            {"properties": {"n": {"minimum": 45}, "s": text(3)}, "required": ["s"]},
        ]
    },
    "references": record(
        home={"$ref": "#/definitions/a~1b"},
        short=ref("word") | {"maxLength": 2},
        wrapped={"allOf": [ref("word")], "description": "as Pydantic 1 writes it"},
    )
    | {"definitions": {"a/b": record(zip=integer(10000, 99999))}, "$defs": {"word": text(6, 1)}},
    "linked list": record({"next": {"anyOf": [{"$ref": "#"}, NULL]}}, value=integer(0, 9)),
    "tree": ref("node") | {"$defs": {"node": record({"kids": array(ref("node"), 2)}, id=BOOLEAN)}},
    "patterns": record(
        code={"type": "string", "pattern": "^[A-Z]{2}-[0-9]{3}(x|yz)?$"},
        inside=text(5) | {"pattern": "ab"},
        even=text(7, 3) | {"pattern": "^(é😀)+$"},
    ),
    "formats": record(
        day={"type": "string", "format": "date"},
        id={"type": "string", "format": "uuid"},
        host={"type": "string", "format": "ipv4"},
        mail=text(12) | {"format": "email"},
    ),
    "member counts": record({key: BOOLEAN for key in "bcde"}, a=NULL)
    | {"minProperties": 2, "maxProperties": 3},
    "odd keys": record({"naïve key": BOOLEAN, 'q"\\': NULL, "never": False}, id=text(1)),
}
