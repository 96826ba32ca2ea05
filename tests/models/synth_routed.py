#!/usr/bin/env python3
"""Write a random mixture of experts whose routing is as local as a trained model's.

Plain random weights choose experts uniformly, which no cache can exploit. Here expert e of a layer
has the logit b B + s S + f F + W. All four are unit normals: B is fixed, W is fresh for each token,
and S and F keep 0.995 and 0.7 of their last value. The weights b, s and f are a routing's.

The process is in the file, so every engine gets it. The tokens are put in one order, and the
embedding of the t-th holds the process at time t in the residual's first 256 channels. No layer
writes those, and each router is a rotation of them alone. The next 256 hold a code, by which the
output matrix makes every answer follow the order. The order is that of the C library's rand(),
from which llama.cpp's benchmarks take their tokens. Give `zinc bench --tokens` the list of it.
"""

import argparse
import ctypes
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import synth_gguf as synth
from variants import Variant

Bytes = NDArray[np.uint8]
Floats = NDArray[np.float64]

# With 8 of 256 experts, the first has the hits that were published for Qwen 3.6.
ROUTINGS = {"matched": (0.6, 1.3, 1.2), "harsh": (0.5, 0.7, 1.0), "uniform": (0.0, 0.0, 0.0)}
KEPT = 0.995, 0.7
CHANNELS = 256
MOST_TOKENS = 16384  # after which the order starts again
CODE_GAIN = 4.0  # the next token's logit is about 1000 over the residual's RMS
WRITERS = ("attn_output", "ssm_out", "ffn_down_exps", "ffn_down_shexp")
SHAPES = {name: synth.PRESETS[name] for name in ("qwen3.6-35b-a3b", "gpt-oss-120b")}


def shrunk(m: synth.Model) -> synth.Model:
    """The same parts, in a size that suits a CPU."""
    m = replace(m, layers=2, period=2, embd=3 * CHANNELS, heads=4, kv_heads=2, vocab=2048)
    return replace(m, experts=m.experts // 4, expert_ff=32, delta_heads=min(m.delta_heads, 1))


def token_order(vocabulary: int) -> list[int]:
    libc = ctypes.CDLL(None)
    libc.srand(1)
    order: dict[int, None] = {}
    while len(order) < min(MOST_TOKENS, vocabulary // 2):
        order[libc.rand() % vocabulary] = None
    return list(order)


def normals(key: str, rows: int) -> Floats:
    """A sum of four uniform bytes is close enough."""
    four = synth.Rng("routing", key).bytes(rows, 4 * CHANNELS).reshape(rows, CHANNELS, 4)
    return np.asarray((four.sum(axis=2) - 510.0) / math.sqrt((256**2 - 1) / 3))


def process(routing: str, length: int) -> Floats:
    """Each channel has unit variance."""
    fixed, *weights = ROUTINGS[routing]
    total = fixed * normals("fixed", 1) + normals("fresh", length)
    for weight, kept in zip(weights, KEPT, strict=True):
        part = normals(str(kept), length)
        for t in range(1, length):
            part[t] = kept * part[t - 1] + math.sqrt(1 - kept * kept) * part[t]
        total += weight * part
    return total / math.sqrt(1 + sum(x * x for x in ROUTINGS[routing]))


def rotation(key: str) -> Floats:
    """Two Hadamard transforms, each after random signs."""
    hadamard: Any = np.ones((1, 1))
    while len(hadamard) < CHANNELS:
        hadamard = np.kron(hadamard, [[1, 1], [1, -1]])
    signs = 2 * synth.Rng("routing", key).integers(2, CHANNELS, 0, 1) - 1
    return np.asarray((hadamard * signs[0]) @ (hadamard * signs[1]) / CHANNELS)


def short(step: float) -> float:
    """Rounds to four bits, so that its product with a code is exact in f16. Some GPU kernels decode
    weights to that, and a rounded embedding would change the choices that are close."""
    fraction, exponent = math.frexp(step)
    return math.ldexp(round(16 * fraction) / 16, exponent)


def encode(kind: str, values: Floats, limit: float) -> Bytes:
    """Returns a row of blocks for each row of 256 values. The codes span about -limit to limit."""
    n = len(values)

    def halves(*numbers: float) -> Bytes:
        return np.tile(np.array(numbers, "<f2").view(np.uint8), (n, 1))

    def codes(step: float, zero: float, most: int) -> Bytes:
        return np.asarray(np.clip(np.rint(values / step + zero), 0, most), np.uint8)

    if kind == "q4_k":
        q = codes(step := short(limit / 7.5), 7.5, 15).reshape(n, 4, 2, 32)
        ones = np.tile(np.array([1] * 8 + [0x11] * 4, np.uint8), (n, 1))  # every scale and minimum
        return np.hstack(
            [halves(step, 7.5 * step), ones, (q[:, :, 0] | q[:, :, 1] << 4).reshape(n, -1)]
        )
    if kind == "q6_k":
        q = codes(step := short(limit / 31), 32, 63).reshape(n, 2, 4, 32)
        low = (q[:, :, :2] & 15 | q[:, :, 2:] << 4).reshape(n, -1)
        high = np.bitwise_or.reduce(q >> 4 << np.array([[0], [2], [4], [6]], np.uint8), axis=2)
        return np.hstack([low, high.reshape(n, -1), np.ones((n, 16), np.uint8), halves(step)])
    assert kind == "q8_0"
    blocks = (codes(step := short(limit / 127), 127, 254) - np.uint8(127)).reshape(n, 8, 32)
    return np.hstack([part for i in range(8) for part in (halves(step), blocks[:, i])])


@dataclass
class RoutedFile:
    path: Path
    shape: synth.Model
    tensors: list[synth.Tensor]

    @classmethod
    def write(
        cls, shape: synth.Model, path: Path, routing: str, chained: bool = True
    ) -> "RoutedFile":
        """Unless it is chained, its logits are an ordinary random model's, and answers stray."""
        made = Variant.of_model(shape)
        synth.assign_types(shape, made.tensors, "q4_k_m")
        routed = cls(made.write(path), shape, made.tensors)
        routed.reserve_channels()
        if chained:
            routed.chain_tokens()
        routed.set_routing(routing)
        routed.token_file.write_text(" ".join(map(str, token_order(shape.vocab))))
        return routed

    @property
    def token_file(self) -> Path:
        return self.path.with_suffix(".tokens")

    def mapped(self, name: str) -> tuple[Bytes, str]:
        """Returns a tensor's bytes, with an axis for each of its own, and its type."""
        offset = self.path.stat().st_size
        for t in reversed(self.tensors):
            offset -= t.size + -t.size % synth.ALIGN
            if t.name == name:
                data = np.memmap(self.path, np.uint8, "r+", offset, (t.size,))
                return data.reshape(*t.shape[:0:-1], -1), t.kind
        raise KeyError(name)

    def reserve_channels(self) -> None:
        for t in self.tensors:
            *_, name, role = ["", *t.name.split(".")]
            if name in WRITERS and role == "weight":
                self.mapped(t.name)[0][..., : 2 * CHANNELS, :] = 0
            elif name in WRITERS:
                self.mapped(t.name)[0].view("<f4")[..., : 2 * CHANNELS] = 0
            elif name == "ffn_gate_inp":
                router = self.mapped(t.name)[0].view("<f4")
                router[:] = 0
                if role == "weight":
                    router[:, :CHANNELS] = rotation(t.name)[: len(router)]

    def put(self, name: str, tokens: list[int], run: int, values: Floats, limit: float) -> None:
        """Sets the first or the second run of 256 columns in those rows."""
        rows, kind = self.mapped(name)
        blocks = encode(kind, values, limit)
        rows[tokens, run * blocks.shape[1] : (run + 1) * blocks.shape[1]] = blocks

    def chain_tokens(self) -> None:
        order = token_order(self.shape.vocab)
        codes = np.copysign(1, normals("codes", len(order)))
        self.put("token_embd.weight", order, 1, codes, 1)
        self.put("output.weight", [*order[1:], order[0]], 1, CODE_GAIN * codes, CODE_GAIN)

    def set_routing(self, routing: str) -> None:
        """This changes only the embedding, so it is quick."""
        order = token_order(self.shape.vocab)
        self.put("token_embd.weight", order, 0, process(routing, len(order)), 2.7)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("preset", choices=SHAPES)
    parser.add_argument("out", type=Path, metavar="OUT.gguf", help="the order goes to OUT.tokens")
    parser.add_argument("--routing", choices=ROUTINGS, default="matched")
    args = parser.parse_args()
    RoutedFile.write(SHAPES[args.preset], args.out, args.routing)
