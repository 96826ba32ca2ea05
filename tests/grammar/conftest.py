"""A walker over a small vocabulary that has every awkward kind of token."""

import json
import subprocess

import pytest

from harness import BUILD
from variants import Variant

CONTROLS = [b'<|"|>', b"<tool_call|>", b"<|im_start|>", b"<|im_end|>"]
PIECES = [
    *rb'{" "} ": ", "," ":" ":[ ":{" "] }, }} ]} ], [] {} "" a" ." )", ":1, \" \\ \n \u'.split(),
    *rb"\u00 \ud83d \ude00 \udc00 \u0000 d8 00 12 999 -1 0. .5 e+ e-3 true false null ull".split(),
    *b'ab abc name a: ,b: :< <| "|> |> </ </parameter> <parameter= parameter function>'.split(),
    *(
        word.encode()
        for word in ["é", "é😀", "日本", "😀", "\u2028", "<think>", "x" * 17, "y" * 30]
    ),
    *[b" the", b' "', b": ", b", ", b"  ", b"\n  ", b"\n\n", b",\n", b">\n", b"\n</parameter>\n"],
    *[b"\xf0\x9f", b"\x98\x80", b"a\xc3", b'\xa9"', b"\xed\xa0", b"\xe0\x80", b"\xf4\x90", b"a"],
]
TOKENS = [bytes([byte]) for byte in range(256)] + PIECES + CONTROLS


def write_model(path):
    model = Variant.of("qwen3", vocab=len(TOKENS))
    stand_ins = model.keys["tokenizer.ggml.tokens"][:256]
    model.keys["tokenizer.ggml.tokens"] = ["".join(stand_ins[b] for b in t) for t in TOKENS]
    model.keys["tokenizer.ggml.merges"] = ["a b"]
    types = [3 if token in CONTROLS else 4 if token == b"<think>" else 1 for token in TOKENS]
    model.keys["tokenizer.ggml.token_type"] = types
    return model.write(path)


@pytest.fixture(scope="session")
def walker(session_dir):
    """walker(schema=..., walks=3) is the reply of walk.c, with tokens for the ids in its masks."""
    command = [BUILD / "tests/grammar/walk", write_model(session_dir / "grammar.gguf")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:

        def ask(**request):
            print(json.dumps(request), file=process.stdin, flush=True)
            reply = json.loads(process.stdout.readline())
            reply["masks"] = [{TOKENS[i] for i in ids} for ids in reply.get("masks", [])]
            return reply

        yield ask
    assert process.returncode == 0
