"""GGUF files put together byte by byte, right or wrong."""

import struct
from collections.abc import Sequence

F32, Q8_0, IQ2_XXS = 0, 8, 16


def string(data: bytes) -> bytes:
    return struct.pack("<Q", len(data)) + data


def key(name: bytes, kind: int, payload: bytes) -> bytes:
    return string(name) + struct.pack("<I", kind) + payload


def u32(name: bytes, value: int) -> bytes:
    return key(name, 4, struct.pack("<I", value))


def array(name: bytes, kind: int, count: int, payload: bytes = b"") -> bytes:
    return key(name, 9, struct.pack("<IQ", kind, count) + payload)


def tensor(
    name: bytes = b"w", dims: Sequence[int] = (8,), kind: int = F32, offset: int = 0
) -> bytes:
    return string(name) + struct.pack(f"<I{len(dims)}QIQ", len(dims), *dims, kind, offset)


def gguf(
    keys: Sequence[bytes] = (),
    tensors: Sequence[bytes] = (),
    data: int = 128,
    version: int = 3,
    alignment: int = 32,
) -> bytes:
    head = struct.pack("<4sIQQ", b"GGUF", version, len(tensors), len(keys))
    head += b"".join([*keys, *tensors])
    return head + bytes(-len(head) % alignment + data)


def part(index: int, count: int = 2, total: int = 2, name: bytes = b"") -> bytes:
    keys = [u32(b"split.no", index), u32(b"split.count", count), u32(b"split.tensors.count", total)]
    return gguf(keys, [tensor(name or b"w%d" % index)])
