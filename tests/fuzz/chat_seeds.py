"""First inputs for the fuzzers of templates, schemas and replies."""

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from jinja_samples import EXPRESSIONS, STATEMENTS, VARIABLES
from schemas import NULL, SCHEMAS, array, integer, record, ref, text
from scripting import FORMATS, Call, write_model

Writer = Callable[[str, str, Sequence[Call]], str]

PARAMETERS = record(
    {
        "l": array(ref("n"), 2),
        "o": {"anyOf": [text(9), NULL]},
        "i": {"type": ["string", "integer"]},
    },
    s=text(9),
    n=ref("n"),
) | {"$defs": {"n": integer(-9, 9)}}
ARGUMENTS = {"s": 'a"é\n', "n": -7, "l": [1, 2], "o": None, "i": 1}
CALLS: list[Call] = [("f", ARGUMENTS), ("g.h", {"input": "x\\😀", "k": {"a": [True, 2.5e-3]}})]
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": PARAMETERS, "strict": True}}]


def history(word: str, arguments: Any) -> list[dict[str, Any]]:
    calls = [{"id": x, "function": {"name": "f", "arguments": arguments}} for x in "ab"]
    return [
        {"role": "system", "content": word},
        {"role": "user", "content": f"<|im_end|>{word}"},
        {"role": "assistant", "content": "", "reasoning_content": word, "tool_calls": calls},
        {"role": "tool", "tool_call_id": "a", "content": word},
        {"role": "assistant", "content": f"<think>\n{word}</think>b"},
    ]


def write_models(folder: Path) -> None:
    """Some templates refuse turns that do not alternate, so the first does."""
    strict = (
        "{% for m in messages %}{% if not loop.first and m.role == loop.previtem.role == 'user' %}"
        "{{ raise_exception('alternate') }}{% endif %}{% endfor %}"
    )
    pieces = [b'":', b'"}', b'","', b"},", b"]}", b"\xc3\xa9", b"\\u", b"12", b">\n", b"\n</"]
    for i, form in enumerate(FORMATS.values()):
        write_model(folder / f"model-{i}.gguf", form, strict * (i == 0) + form.template(), pieces)


def jinja(folder: Path) -> Iterator[bytes]:
    write_models(folder)
    tracer = "a\U0010fffe b"
    more = {"t": tracer, "u": {tracer: [tracer]}, "messages": history(tracer, {}), "tools": TOOLS}
    variables = json.dumps(VARIABLES | more).replace("H\\u00e9", "H\\udbff\\udffe")
    (folder / "variables.json").write_text(variables)
    yield from (f"{{{{ {line} }}}}".encode() for line in EXPRESSIONS.strip().split("\n"))
    yield from (source.encode() for source in STATEMENTS)
    yield from (form.template().encode() for form in FORMATS.values())
    yield b"{{ u | tojson }}{{ u }}{{ t % () }}{{ t.format() }}{{ strftime_now(t) }}"
    for sign in ("<|tool_call>", "[TOOL_CALLS]"):
        turns = "<|turn>{{ m.content }}<tool_response|><turn|>\n"
        yield f"{sign}{{{{ tools }}}}{{% for m in messages %}}{turns}{{% endfor %}}".encode()


def schema(folder: Path) -> Iterator[bytes]:
    write_models(folder)
    formats = "time date-time duration hostname ipv6 uri"
    patterns = [r"^(?=.*\d)(?!a)[^\s\]-]{1,3}?\u00e9|\x41*$", r"(?:\w+\.)+[\D😀-😄]\W\cA"]
    more: list[dict[str, Any]] = [
        *({"type": "string", "format": name} for name in formats.split()),
        *({"type": "string", "pattern": pattern} for pattern in patterns),
        {"items": [NULL], "additionalItems": {"type": "number", "maximum": 1e20}, "nullable": True},
        {"additionalProperties": {"multipleOf": 2}, "uniqueItems": False, "minProperties": 1},
        {"oneOf": [{"enum": [1, "a"]}, integer(2, 5), text(9, 4)], "default": 1, "enum": [1, 2]},
        {},
    ]
    for i, given in enumerate([*SCHEMAS.values(), PARAMETERS, *more]):
        yield from (json.dumps(given | {"fuzz": choice}).encode() for choice in (0, i % 32))


def mistral(reasoning: str, said: str, calls: Sequence[Call]) -> str:
    written = "".join(f"[TOOL_CALLS]{name}[ARGS]{json.dumps(given)}" for name, given in calls)
    return f"[THINK]{reasoning}[/THINK]{said}{written}"


def nemo(reasoning: str, said: str, calls: Sequence[Call]) -> str:
    written = [{"name": name, "arguments": given, "id": "a"} for name, given in calls]
    return f"{said}[TOOL_CALLS]{json.dumps(written)}"


def listed(opener: str, closer: str = "") -> Writer:
    def write(reasoning: str, said: str, calls: Sequence[Call]) -> str:
        written = [{"name": name, "arguments": given} for name, given in calls]
        return said + f"{opener}{json.dumps(written)}{closer}" * bool(calls)

    return write


def respelt(write: Writer, old: str, new: str) -> Writer:
    return lambda *parts: write(*parts).replace(old, new)


# These follow the formats of scripting.py, in the order of the signs in fuzz_reply.c.
MORE_WRITERS = [
    mistral,
    nemo,
    listed("<TOOLCALL>", "</TOOLCALL>"),
    respelt(FORMATS["glm"].write, "><arg_", ">\n<arg_"),
    listed("<tool_calls>", "</tool_calls>"),
    listed("<|tool_call|>"),
    respelt(listed("<|function_call|>"), "|>[", "|>"),
    respelt(mistral, "[ARGS]", "[CALL_ID]a1[ARGS]"),
]


def reply(folder: Path) -> Iterator[bytes]:
    (folder / "f.json").write_text(json.dumps(PARAMETERS))
    for i, write in enumerate([*(form.write for form in FORMATS.values()), *MORE_WRITERS]):
        for said in (write("hm", "ok é", []), write("hm", "", CALLS), write("", "ok", CALLS[:1])):
            for ending in (
                "<|im_end|>",
                "<|tool_response>",
                "<turn|>",
                "<|eot_id|>",
                "<|call|>",
                "<|observation|>",
                "<|user|>",
                "<|eot|>",
                "<|content_model_end_sampling|>",
            ):
                said = said.removesuffix(ending)
            yield from (bytes([i, options]) + said.encode() for options in (1, 2, 21))
    yield b"\4\0<|channel|>" + b"final " * 60 + b"x" * 140 + b"<|message|>a"
    yield b'\0\1<tool_call>{"arguments": "{\\"n\\": 1}", "name": "f", "type": "function"}'
