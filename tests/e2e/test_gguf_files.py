"""The GGUF reader through zinc model info, on files put together byte by byte."""

import random
import struct
import subprocess

import pytest

from raw_gguf import IQ2_XXS, Q8_0, array, gguf, key, part, string, tensor, u32

GOOD = gguf(
    [
        key(b"text", 8, string(b"a\0\x1b\xff")),
        key(b"small", 1, b"\xfe"),
        key(b"flag", 7, b"\1"),
        key(b"wide", 11, struct.pack("<q", -(2**40))),
        key(b"real", 12, struct.pack("<d", 0.5)),
        key(b"nan", 6, b"\0\0\xc0\x7f"),
        array(b"words", 8, 2, string(b"x") + string(b"")),
        array(b"numbers", 2, 10, struct.pack("<10H", *range(10))),
    ],
    [tensor(), tensor(b"q", (32, 2), Q8_0, 32), tensor(b"exotic", (256,), IQ2_XXS, 128)],
    data=128 + 66,
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gguf"


def test_shows_every_key_and_tensor(zinc, path):
    path.write_bytes(GOOD)
    assert zinc.json("model", "info", path) == {
        "schema_version": 1,
        "gguf_version": 3,
        "metadata": {
            "text": "a\0\x1b\ufffd",
            "small": -2,
            "flag": True,
            "wide": -(2**40),
            "real": 0.5,
            "nan": "nan",
            "words": {"type": "string", "count": 2, "first": ["x", ""]},
            "numbers": {"type": "u16", "count": 10, "first": list(range(8))},
        },
        "tensors": [
            {"name": "w", "shape": [8], "type": "f32", "bytes": 32},
            {"name": "q", "shape": [32, 2], "type": "q8_0", "bytes": 68},
            {"name": "exotic", "shape": [256], "type": "iq2_xxs", "bytes": 66},
        ],
    }
    text = zinc("model", "info", path).stdout
    assert ["q", "q8_0", "32", "x", "2"] in [line.split() for line in text.splitlines()]
    assert "\x1b" not in text


@pytest.mark.parametrize(
    ("data", "n_tensors"),
    [
        (gguf(tensors=[tensor()], version=2), 1),
        (gguf(data=0, alignment=1), 0),
        (gguf([u32(b"general.alignment", 8)], [tensor(offset=8)], data=40, alignment=8), 1),
        (part(0, count=0, total=9), 1),  # merged from parts
    ],
)
def test_accepts(zinc, path, data, n_tensors):
    path.write_bytes(data)
    assert len(zinc.json("model", "info", path)["tensors"]) == n_tensors


BAD = {
    "it is empty": b"",
    "not a GGUF file; give": b"<!DOCTYPE html>",
    "run 'zinc convert'": string(b"{}"),
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\n",
    "header is cut short": GOOD[:20],
    "version 1 is not": gguf(version=1),
    "version 4 is not": gguf(version=4),
    "big-endian": gguf(version=3 << 24),
    "claims 4611686018427387904 keys": struct.pack("<4sIQQ", b"GGUF", 3, 0, 2**62),
    "name of key 0 runs past": gguf([struct.pack("<Q", 2**64 - 1)]),
    "key 0 has no valid name": gguf([u32(b"", 1)]),
    "key 'k' appears twice": gguf([u32(b"k", 1), u32(b"k", 2)]),
    "unknown value type 13": gguf([key(b"k", 13, b"")]),
    "array of arrays": gguf([array(b"k", 9, 1)]),
    "key 'wraps' runs past": gguf([array(b"wraps", 10, 2**61)]),
    "key 'long' runs past": gguf([array(b"long", 8, 1, struct.pack("<Q", 2**63))]),
    "not a power of two": gguf([u32(b"general.alignment", 24)]),
    "has 5 dimensions": gguf(tensors=[tensor(dims=(1,) * 5)]),
    "'zero' has an impossible shape": gguf(tensors=[tensor(b"zero", (4, 0))]),
    "'huge' has an impossible shape": gguf(tensors=[tensor(b"huge", (2**32, 2**32))]),
    "q8_0 needs a multiple of 32": gguf(tensors=[tensor(dims=(33,), kind=Q8_0)]),
    "type number 99 is unknown; use a Q4_K_M": gguf(tensors=[tensor(kind=99)]),
    "type q4_0_4_4 is not supported; use a Q4_K_M": gguf(tensors=[tensor(kind=31)]),
    "misaligned offset 4": gguf(tensors=[tensor(offset=4)]),
    "at offset 18446744073709551584": gguf(tensors=[tensor(offset=2**64 - 32)]),
    "needs 66 bytes at offset 128, but the data ends at 193": GOOD[:-1],
    "tensor 'w' appears twice": gguf(tensors=[tensor(), tensor(offset=32)]),
    # Q2_0's number, with blocks of 128 weights in 34 bytes where it has 64 in 18.
    "has 544 bytes, and as q2_0 it would have 576, so type number 42 means something else": gguf(
        tensors=[tensor(b"a", (2048,), 42), tensor(offset=544)], data=576
    ),
    "its tensors overlap": gguf(tensors=[tensor(b"a", (32,)), tensor(b"b", (32,))]),
    "restore its name, which ends in -00002-of-00002.gguf": part(1),
    "split.no or split.count is wrong": part(2),
}


@pytest.mark.parametrize("says", BAD)
def test_refuses(zinc, path, says):
    path.write_bytes(BAD[says])
    line = zinc.error("model", "info", path)
    assert says in line
    assert str(path) in line


def test_refuses_what_is_no_file(zinc, path):
    assert "No such file" in zinc.error("model", "info", "-m", path)
    assert "is a folder" in zinc.error("model", "info", "-m", path.parent)


def test_truncation_anywhere_is_refused(zinc, path):
    for size in range(1, len(GOOD), 7):
        path.write_bytes(GOOD[:size])
        assert str(path) in zinc.error("model", "info", path)


def test_corruption_never_crashes(zinc, path):
    rng = random.Random(1)
    for _ in range(100):
        data = bytearray(GOOD)
        data[rng.randrange(4, len(data) - 194)] = rng.choice([0, 1, 9, 0x80, 0xFF])
        path.write_bytes(data)
        done = subprocess.run(zinc.command("model", "info", path), capture_output=True, check=False)
        assert (done.returncode, done.stderr.count(b"\n")) in [(0, 0), (1, 1)], done.stderr


def test_split_files(zinc, tmp_path):
    first, second = (tmp_path / f"m-0000{i}-of-00002.gguf" for i in (1, 2))
    first.write_bytes(part(0))
    assert f"{second} is missing" in zinc.error("model", "info", first)
    second.write_bytes(part(0))
    assert "not the part that its name says" in zinc.error("model", "info", first)
    second.write_bytes(part(1, name=b"w0"))
    assert "'w0' appears twice" in zinc.error("model", "info", first)
    second.write_bytes(part(1))
    for given in (first, second):
        assert [t["name"] for t in zinc.json("model", "info", given)["tensors"]] == ["w0", "w1"]
    first.write_bytes(part(0, total=3))
    assert "hold 2 tensors, not 3" in zinc.error("model", "info", first)
