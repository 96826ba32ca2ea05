#!/usr/bin/env python3
"""Write a GGUF v3 language model with seeded random weights.

Full-size presets have the shapes, metadata and tensor types of published models, so
they cost the same to run. Tiny presets turn on every feature of an architecture and
are tuned so that a mistake in any of them moves the logits. The output depends only
on the arguments: values come from raw PCG64 bits and exactly rounded arithmetic.

Needs Python 3.11+ and numpy.
"""

import argparse
import functools
import hashlib
import itertools
import math
import string
import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

ALIGN = 32
POOL_BLOCKS = 262147  # a prime above every row count, so tiled rows never repeat
FRESH_LIMIT = 1 << 20  # tensors with more weights than this are tiled from a pool
SHARPNESS = 2.0  # standard deviation of attention scores

Meta = dict[str, str | bool | int | float | list]


# fmt: off
@dataclass(frozen=True)
class Model:
    arch: str
    layers: int
    embd: int
    ff: int                       # dense feed-forward width; 0 if there is none
    heads: int
    kv_heads: int
    head_dim: int
    vocab: int = 512
    context: int = 4096
    rope_base: float = 1e6
    eps: float = 1e-6
    tied: bool = False            # the embedding table is also the output matrix
    pre: str = "qwen2"            # pre-tokenizer name
    rope_context: int = 0         # context before extension (Llama 3 factors or YaRN)
    period: int = 1               # the last layer of every period has full attention
    window: int = 0
    experts: int = 0
    experts_used: int = 0
    expert_ff: int = 0
    delta_heads: int = 0          # Qwen3.5: key heads
    value_heads_a_key: int = 2
    full_kv_heads: int = 0        # Gemma 4: if set, full layers use it and take V from K
    kv_layers: int = 0            # Gemma 4 E: later layers reuse the KV of these
    layer_embd: int = 0           # Gemma 4 E: width of the per-layer embeddings
    softcap: float = 0.0

    def is_full(self, layer: int) -> bool:
        return (layer + 1) % self.period == 0

    def shares_kv(self, layer: int) -> bool:
        return 0 < self.kv_layers <= layer

    def ff_at(self, layer: int) -> int:
        return self.ff * (2 if self.shares_kv(layer) else 1)

    def head_dim_at(self, layer: int) -> int:
        return self.head_dim * (2 if self.arch == "gemma4" and self.is_full(layer) else 1)

    def kv_heads_at(self, layer: int) -> int:
        return self.full_kv_heads if self.full_kv_heads and self.is_full(layer) else self.kv_heads


QWEN35: dict[str, Any] = {"rope_base": 1e7, "pre": "qwen35", "period": 4}
GPT_OSS: dict[str, Any] = {"rope_base": 150000.0, "eps": 1e-5, "pre": "gpt-4o", "period": 2}
LLAMA3: dict[str, Any] = {"rope_base": 500000.0, "eps": 1e-5, "pre": "llama-bpe"}

PRESETS = {
    # arch, layers, embd, ff, heads, kv_heads, head_dim, vocab, context
    "smollm2-135m":    Model("llama", 30, 576, 1536, 9, 3, 64, 49152, 8192,
                             rope_base=1e5, eps=1e-5, tied=True, pre="smollm"),
    "llama3.2-1b":     Model("llama", 16, 2048, 8192, 32, 8, 64, 128256, 131072,
                             tied=True, rope_context=8192, **LLAMA3),
    "qwen3-0.6b":      Model("qwen3", 28, 1024, 3072, 16, 8, 128, 151936, 40960, tied=True),
    "qwen3-8b":        Model("qwen3", 36, 4096, 12288, 32, 8, 128, 151936, 40960),
    "qwen3.5-9b":      Model("qwen35", 32, 4096, 12288, 16, 4, 256, 248320, 262144,
                             delta_heads=16, **QWEN35),
    "qwen3.8-27b":     Model("qwen35", 64, 5120, 17408, 24, 4, 256, 248320, 262144,
                             delta_heads=16, value_heads_a_key=3, **QWEN35),
    "qwen3.6-35b-a3b": Model("qwen35moe", 40, 2048, 0, 16, 2, 256, 248320, 262144, delta_heads=16,
                             experts=256, experts_used=8, expert_ff=512, **QWEN35),
    "gemma4-31b":      Model("gemma4", 60, 5376, 21504, 32, 16, 256, 262144, 262144, tied=True,
                             period=6, window=1024, full_kv_heads=4, softcap=30.0),
    "gemma4-26b-a4b":  Model("gemma4", 30, 2816, 2112, 16, 8, 256, 262144, 262144, tied=True,
                             period=6, window=1024, full_kv_heads=2, softcap=30.0,
                             experts=128, experts_used=8, expert_ff=704),
    "gpt-oss-20b":     Model("gpt-oss", 24, 2880, 0, 64, 8, 64, 201088, 131072, rope_context=4096,
                             window=128, experts=32, experts_used=4, expert_ff=2880, **GPT_OSS),
    "gpt-oss-120b":    Model("gpt-oss", 36, 2880, 0, 64, 8, 64, 201088, 131072, rope_context=4096,
                             window=128, experts=128, experts_used=4, expert_ff=2880, **GPT_OSS),

    "tiny-llama":      Model("llama", 3, 512, 768, 8, 2, 64, rope_context=64, **LLAMA3),
    "tiny-qwen2":      Model("qwen2", 3, 384, 768, 6, 2, 64, tied=True),
    "tiny-qwen3":      Model("qwen3", 3, 512, 768, 6, 2, 128),
    "tiny-qwen3moe":   Model("qwen3moe", 2, 256, 0, 4, 2, 128,
                             experts=16, experts_used=4, expert_ff=256),
    "tiny-qwen35":     Model("qwen35", 8, 256, 512, 4, 2, 256, delta_heads=2, **QWEN35),
    "tiny-qwen35moe":  Model("qwen35moe", 4, 256, 0, 4, 2, 256, delta_heads=2,
                             experts=7, experts_used=3, expert_ff=256, **QWEN35),
    "tiny-gemma3":     Model("gemma3", 6, 256, 512, 4, 2, 256, tied=True, period=6, window=24),
    "tiny-gemma4":     Model("gemma4", 6, 256, 512, 4, 2, 256, tied=True, period=6, window=24,
                             full_kv_heads=1, softcap=3.0),
    "tiny-gemma4moe":  Model("gemma4", 3, 256, 288, 8, 4, 64, tied=True, period=3, window=24,
                             full_kv_heads=2, softcap=3.0,
                             experts=16, experts_used=4, expert_ff=96),
    "tiny-gemma4e":    Model("gemma4", 6, 256, 256, 4, 2, 128, tied=True, period=3, window=24,
                             kv_layers=3, layer_embd=256, softcap=3.0),
    "tiny-gptoss":     Model("gpt-oss", 4, 320, 0, 8, 2, 64, context=8192, rope_context=256,
                             window=24, experts=8, experts_used=4, expert_ff=192, **GPT_OSS),
}


class Type(NamedTuple):
    id: int
    file_type: int
    weights: int          # per block; floats are also generated 32 at a time
    size: int             # bytes per block
    scale_at: int = 0     # offset of the block's f16 scale
    rms: float = 1.0      # of a random block whose scale is 1
    centre: float = 0.0   # if set, a second f16 holds scale * centre and zeroes the mean
    fallback: str = ""    # for rows that are not a whole number of blocks


TYPES = {
    "f32":    Type(0, 0, 32, 128),
    "f16":    Type(1, 1, 32, 64),
    "bf16":   Type(30, 32, 32, 64),
    "q4_0":   Type(2, 2, 32, 18, 0, 4.64),
    "q4_1":   Type(3, 3, 32, 20, 0, 4.61, -7.5),
    "q5_0":   Type(6, 8, 32, 22, 0, 9.25),
    "q5_1":   Type(7, 9, 32, 24, 0, 9.23, -15.5),
    "q8_0":   Type(8, 7, 32, 34, 0, 73.5),
    "q2_k":   Type(10, 10, 256, 84, 80, 10.3, 1.5, "q4_0"),
    "q3_k":   Type(11, 11, 256, 110, 108, 43.3, 0.0, "q4_0"),
    "q4_k":   Type(12, 14, 256, 144, 0, 190.0, 7.5, "q5_0"),
    "q5_k":   Type(13, 16, 256, 176, 0, 380.0, 15.5, "q5_1"),
    "q6_k":   Type(14, 18, 256, 210, 208, 1366.0, 0.0, "q8_0"),
    "iq4_nl": Type(20, 25, 32, 18, 0, 67.7),
    "iq4_xs": Type(23, 30, 256, 136, 0, 1250.0, 0.0, "iq4_nl"),
    "mxfp4":  Type(39, 38, 32, 17, 0, 5.85),
}
# These have no goldens of their own. Prism ML's two have no file type in llama.cpp.
NEWER_TYPES = {
    "iq1_s":   Type(19, 24, 256, 50, 0, 7.3, 0.0, "iq4_nl"),
    "iq1_m":   Type(29, 31, 256, 56, 49, 7.3, 0.0, "iq4_nl"),
    "iq2_xxs": Type(16, 19, 256, 66, 0, 53.0, 0.0, "iq4_nl"),
    "iq2_xs":  Type(17, 20, 256, 74, 0, 55.0, 0.0, "iq4_nl"),
    "iq2_s":   Type(22, 28, 256, 82, 0, 56.0, 0.0, "iq4_nl"),
    "iq3_xxs": Type(18, 23, 256, 98, 0, 143.0, 0.0, "iq4_nl"),
    "iq3_s":   Type(21, 26, 256, 110, 0, 141.0, 0.0, "iq4_nl"),
    "nvfp4":   Type(40, 39, 64, 36, 0, 2.93, 0.0, "mxfp4"),
    "f8_e4m3": Type(43, 42, 32, 32),
    "q1_0":    Type(41, 40, 128, 18, 0, 1.0, 0.0, "q4_0"),
    "q2_0":    Type(42, 41, 64, 18, 0, 1.22, 0.0, "q4_0"),
    "pq2_0":   Type(142, 41, 128, 34, 0, 1.22, 0.0, "q4_0"),
    "tq1_0":   Type(34, 36, 256, 54, 52, 0.82, 0.0, "q4_0"),
    "tq2_0":   Type(35, 37, 256, 66, 64, 1.22, 0.0, "q4_0"),
    "ptq1_0":  Type(143, 36, 128, 28, 26, 0.82, 0.0, "q4_0"),
}
TYPES |= NEWER_TYPES
# fmt: on


class Rng:
    """An independent stream of random bits for each key."""

    def __init__(self, *key: object) -> None:
        digest = hashlib.sha256("/".join(map(str, key)).encode()).digest()
        self.bits = np.random.PCG64(int.from_bytes(digest[:16], "little"))

    def bytes(self, rows: int, cols: int) -> np.ndarray:
        raw = self.bits.random_raw((rows * cols + 7) // 8).astype("<u8", copy=False)
        return raw.view(np.uint8)[: rows * cols].reshape(rows, cols)

    def uniform(self, n: int, low: float, high: float) -> np.ndarray:
        return low + (high - low) * ((self.bits.random_raw(n) >> np.uint64(11)) / 2.0**53)

    def integers(self, rows: int, cols: int, low: int, high: int) -> np.ndarray:
        return np.floor(self.uniform(rows * cols, low, high + 1)).astype(np.int16).reshape(rows, -1)


def e4m3(values: np.ndarray) -> np.ndarray:
    """Return the nearest 8-bit floats."""
    codes = np.arange(127)
    sizes = np.where(codes < 8, codes / 512, np.ldexp(8 + codes % 8, codes // 8 - 10))
    nearest = np.searchsorted((sizes[1:] + sizes[:-1]) / 2, np.abs(values))
    return np.asarray(nearest + 128 * (values < 0), np.uint8)


def random_blocks(rng: Rng, kind: str, n: int, std: float) -> np.ndarray:
    """Return n encoded blocks, one per row, whose weights have mean 0 and the given std."""
    t = TYPES[kind]
    if kind in ("f32", "f16", "bf16"):
        edge = std * math.sqrt(3)
        x = rng.uniform(n * t.weights, -edge, edge).astype("<f4")
        if kind != "f32":
            x = x.astype("<f2") if kind == "f16" else (x.view("<u4") >> 16).astype("<u2")
        return x.view(np.uint8).reshape(n, t.size)

    if kind == "f8_e4m3":
        return e4m3(rng.uniform(n * t.size, -1, 1) * std * math.sqrt(3)).reshape(n, t.size)

    blocks = rng.bytes(n, t.size)
    if kind == "nvfp4":
        blocks[:, :4] = e4m3(rng.uniform(4 * n, 0.75, 1.25) * (std / t.rms)).reshape(n, 4)
        return blocks
    if kind == "mxfp4":  # scales are powers of two: mix two neighbours to reach the variance
        fraction, exponent = math.frexp(std / t.rms)
        blocks[:, 0] = 127 + exponent + (rng.uniform(n, 1, 4) < 4 * fraction * fraction)
        return blocks
    if kind == "q8_0":  # quantisers never emit -128, and SIMD kernels rely on that
        blocks[blocks == 128] = 0
    elif kind == "q2_k":  # each minimum stays near its scale, which centres the sub-block
        scales = rng.integers(n, 16, 4, 13)
        blocks[:, :16] = scales | (scales + rng.integers(n, 16, -2, 2)) << 4
    elif kind in ("q4_k", "q5_k"):
        scales = rng.integers(n, 8, 24, 55)
        mins = scales + rng.integers(n, 8, -7, 7)
        blocks[:, 4:8] = scales[:, :4] | scales[:, 4:] >> 4 << 6
        blocks[:, 8:12] = mins[:, :4] | mins[:, 4:] >> 4 << 6
        blocks[:, 12:16] = scales[:, 4:] & 15 | (mins[:, 4:] & 15) << 4

    scale = rng.uniform(n, 0.75, 1.25) * (std / t.rms)
    if t.centre:
        halves = np.stack([scale, scale * t.centre], axis=1)
    else:  # a random sign cancels the bias of an asymmetric code book
        halves = np.copysign(scale, rng.uniform(n, -1, 1))[:, None]
    encoded = halves.astype("<f4").astype("<f2").view(np.uint8)
    if kind == "iq1_m":  # the scale is the top nibble of every other byte
        nibbles = np.stack([encoded << 4, encoded & 0xF0], axis=2).reshape(n, 4)
        blocks[:, t.scale_at :: 2] = blocks[:, t.scale_at :: 2] & 15 | nibbles
    else:
        blocks[:, t.scale_at : t.scale_at + encoded.shape[1]] = encoded
    return blocks


@functools.cache
def block_pool(seed: int, kind: str, std: float) -> np.ndarray:
    return random_blocks(Rng(seed, kind, std.hex()), kind, POOL_BLOCKS, std)


@dataclass
class Tensor:
    name: str
    shape: tuple[int, ...]  # GGUF order: the row length comes first
    std: float = 0.0  # set for matrices, which are stored as random blocks
    bounds: tuple[float, float] = (0.0, 0.0)  # otherwise f32, uniform between these
    values: list[float] | None = None  # or exactly these
    kind: str = "f32"
    logits: bool = False  # the matrix that produces the logits

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def stored_as(self) -> Type:
        return TYPES[self.kind]

    @property
    def size(self) -> int:
        return self.count * self.stored_as.size // self.stored_as.weights

    def chunks(self, seed: int) -> Iterator[np.ndarray]:
        rng = Rng(seed, self.name)
        left = self.count // TYPES[self.kind].weights
        if self.logits:  # damp the byte tokens 128-255, so that sampled text is valid UTF-8
            run = 128 * left // self.shape[1]
            yield from (random_blocks(rng, self.kind, run, self.std * x) for x in (1.0, 0.25))
            left -= 2 * run
        if not self.std:
            yield np.asarray(self.values or rng.uniform(self.count, *self.bounds), "<f4")
        elif self.count <= FRESH_LIMIT:
            yield random_blocks(rng, self.kind, left, self.std)
        else:
            pool = block_pool(seed, self.kind, self.std)
            start = int(rng.bits.random_raw()) % POOL_BLOCKS
            while left:
                chunk = pool[start : start + left]
                yield chunk
                start, left = 0, left - len(chunk)


def matrix(name: str, *shape: int, gain: float = 1.0) -> Tensor:
    return Tensor(f"{name}.weight", shape, std=gain / math.sqrt(shape[0]))


def norm(name: str, width: int, gain: float = 1.0) -> Tensor:
    return Tensor(f"{name}.weight", (width,), bounds=(0.7 * gain, 1.3 * gain))


def bias(name: str, *shape: int, limit: float = 0.3) -> Tensor:
    return Tensor(f"{name}.bias", shape, bounds=(-limit, limit))


def attention(m: Model, layer: int) -> Iterator[Tensor]:
    dim = m.head_dim_at(layer)
    q, kv = m.heads * dim, m.kv_heads_at(layer) * dim
    normed = m.arch not in ("llama", "qwen2", "gpt-oss")
    gated = m.delta_heads > 0  # each query head is followed by its output gate
    # Gemma 4 does not scale scores by 1/sqrt(dim), and YaRN scales them up by about 1.8.
    sharpness = SHARPNESS / {"gemma4": math.sqrt(dim), "gpt-oss": 1.8}.get(m.arch, 1.0)

    yield matrix("attn_q", m.embd, 2 * q if gated else q, gain=1.0 if normed else sharpness)
    if normed:
        yield norm("attn_q_norm", dim)
    if not m.shares_kv(layer):
        yield matrix("attn_k", m.embd, kv)
        if normed:
            yield norm("attn_k_norm", dim, sharpness)
        if not (m.full_kv_heads and m.is_full(layer)):
            yield matrix("attn_v", m.embd, kv)
    yield matrix("attn_output", q, m.embd)
    if m.arch in ("qwen2", "gpt-oss"):
        yield from (bias("attn_q", q), bias("attn_k", kv), bias("attn_v", kv, limit=0.1))
    if m.arch == "gpt-oss":
        yield bias("attn_output", m.embd, limit=0.1)
        yield Tensor("attn_sinks.weight", (m.heads,), bounds=(2.0, 6.0))


def delta_net(m: Model) -> Iterator[Tensor]:
    heads = m.value_heads_a_key * m.delta_heads
    inner, channels = 128 * heads, 128 * (heads + 2 * m.delta_heads)
    yield matrix("attn_qkv", m.embd, channels)
    yield matrix("attn_gate", m.embd, inner)
    yield Tensor("ssm_conv1d.weight", (4, channels), bounds=(-0.8, 0.8))
    yield Tensor("ssm_dt.bias", (heads,), bounds=(-3.0, 0.0))
    yield Tensor("ssm_a", (heads,), bounds=(-0.5, -0.02))  # memories of 3 to 500 tokens
    yield matrix("ssm_alpha", m.embd, heads)
    yield matrix("ssm_beta", m.embd, heads)
    yield norm("ssm_norm", 128)
    yield matrix("ssm_out", inner, m.embd)


def gated_mlp(embd: int, ff: int, suffix: str = "", *experts: int) -> Iterator[Tensor]:
    yield matrix(f"ffn_gate{suffix}", embd, ff, *experts)
    yield matrix(f"ffn_up{suffix}", embd, ff, *experts)
    yield matrix(f"ffn_down{suffix}", ff, embd, *experts)


def mixture(m: Model) -> Iterator[Tensor]:
    d, ff, n = m.embd, m.expert_ff, m.experts
    yield matrix("ffn_gate_inp", d, n)
    if m.arch == "gemma4":
        yield Tensor("ffn_gate_inp.scale", (d,), bounds=(0.7 * math.sqrt(d), 1.3 * math.sqrt(d)))
        yield matrix("ffn_gate_up_exps", d, 2 * ff, n)
        yield matrix("ffn_down_exps", ff, d, n)
        yield Tensor("ffn_down_exps.scale", (n,), bounds=(0.5, 1.5))
        yield from (norm(x, d) for x in ("pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2"))
    elif m.arch == "gpt-oss":  # the gains make some activations reach the clamp at 7
        yield bias("ffn_gate_inp", n, limit=0.1)
        for name in ("ffn_gate_exps", "ffn_up_exps"):
            yield from (matrix(name, d, ff, n, gain=3.5), bias(name, ff, n, limit=1.0))
        yield from (matrix("ffn_down_exps", ff, d, n, gain=0.15), bias("ffn_down_exps", d, n))
    else:
        yield from gated_mlp(d, ff, "_exps", n)
    if m.arch == "qwen35moe":
        yield matrix("ffn_gate_inp_shexp", d)
        yield from gated_mlp(d, ff, "_shexp")


def block(m: Model, layer: int) -> Iterator[Tensor]:
    yield norm("attn_norm", m.embd)
    yield from delta_net(m) if m.delta_heads and not m.is_full(layer) else attention(m, layer)
    if m.arch.startswith("gemma"):
        # At full gain, attention makes deep tokens alike and they all pick the same experts.
        yield norm("post_attention_norm", m.embd, 0.35)
        yield from (norm("ffn_norm", m.embd), norm("post_ffw_norm", m.embd))
    elif m.arch in ("qwen35", "qwen35moe", "gpt-oss"):
        yield norm("post_attention_norm", m.embd)
    else:
        yield norm("ffn_norm", m.embd)
    if m.ff:
        yield from gated_mlp(m.embd, m.ff_at(layer))
    if m.experts:
        yield from mixture(m)
    if m.layer_embd:
        yield matrix("inp_gate", m.embd, m.layer_embd)
        yield matrix("proj", m.layer_embd, m.embd)
        yield norm("post_norm", m.embd)
    if m.arch == "gemma4":
        yield Tensor("layer_output_scale.weight", (1,), bounds=(0.85, 1.15))


def rope_factors(m: Model) -> list[float]:
    """Return the divisors of the rotary frequencies, if the model stores any."""
    if m.arch == "gemma4":  # full-attention layers rotate only a quarter of the pairs
        return [1.0 if i < m.head_dim // 4 else 1e30 for i in range(m.head_dim)]
    if m.arch != "llama" or not m.rope_context:
        return []
    # Llama 3 slows pairs that turn less than once in the old context by 32, leaves those
    # that turn over four times alone, and blends between the two.
    pairs = m.head_dim // 2
    turns = (m.rope_context / (math.tau * m.rope_base ** (i / pairs)) for i in range(pairs))
    blends = (min(max((t - 1) / 3, 0.0), 1.0) for t in turns)
    return [round(1 / (b + (1 - b) / 32), 4) for b in blends]


def ends(m: Model, final_norm: str = "output_norm") -> Iterator[Tensor]:
    if not m.tied:
        yield matrix("token_embd", m.embd, m.vocab, gain=math.sqrt(m.embd))
    yield replace(matrix("token_embd" if m.tied else "output", m.embd, m.vocab), logits=True)
    if m.arch.startswith("gemma"):  # mixed signs, or every token would predict itself
        yield Tensor("output_norm.weight", (m.embd,), bounds=(-1.7, 1.7))
    else:
        yield norm(final_norm, m.embd)


@functools.singledispatch  # synth_families.py has other kinds of Model
def tensors(m: Model) -> Iterator[Tensor]:
    yield from ends(m)
    if factors := rope_factors(m):
        yield Tensor("rope_freqs.weight", (len(factors),), values=factors)
    if m.layer_embd:
        width = m.layer_embd * m.layers
        yield matrix("per_layer_token_embd", width, m.vocab, gain=math.sqrt(m.layers))
        yield matrix("per_layer_model_proj", m.embd, width)
        yield norm("per_layer_proj_norm", m.layer_embd)
    for layer in range(m.layers):
        yield from (replace(t, name=f"blk.{layer}.{t.name}") for t in block(m, layer))


def assign_types(m: Model, plan: list[Tensor], quant: str) -> None:
    """Give every matrix one type, or the type that llama.cpp's Q4_K_M recipe would."""

    def favoured(names: list[str]) -> set[str]:  # both outer eighths, and every third between
        n = len(names)
        return {*names[: n // 8], *names[7 * n // 8 :], *names[n // 8 + 2 :: 3]}

    matrices = [t for t in plan if t.std and "ffn_gate_inp" not in t.name]
    names = [t.name for t in matrices]
    six_bit = {"token_embd.weight", "per_layer_token_embd.weight"} if m.tied else {"output.weight"}
    six_bit |= favoured([x for x in names if ".attn_v." in x or ".attn_qkv." in x])
    for suffix in ("", "_exps", "_shexp"):
        six_bit |= favoured([x for x in names if f".ffn_down{suffix}." in x])

    for t in matrices:
        if t.name == "per_layer_model_proj.weight":
            t.kind = quant if quant in ("f32", "f16") else "bf16"
        elif quant != "q4_k_m":
            t.kind = quant
        elif m.arch == "gpt-oss":
            t.kind = "mxfp4" if len(t.shape) == 3 else "q8_0"
        else:
            t.kind = "q6_k" if t.name in six_bit else "q4_k"
        if t.shape[0] % TYPES[t.kind].weights:
            t.kind = TYPES[t.kind].fallback


@functools.singledispatch
def hyperparameters(m: Model) -> Meta:
    def per_layer(values: list[int]) -> int | list[int]:
        return values if len(set(values)) > 1 else values[0]

    layers = range(m.layers)
    head_dim = m.head_dim_at(m.period - 1)
    meta: Meta = {
        "block_count": m.layers,
        "context_length": m.context,
        "embedding_length": m.embd,
        "attention.head_count": m.heads,
        "attention.head_count_kv": per_layer([m.kv_heads_at(i) for i in layers]),
        "attention.layer_norm_rms_epsilon": m.eps,
        "rope.freq_base": m.rope_base,
    }
    if m.arch != "qwen2":
        meta |= {"attention.key_length": head_dim, "attention.value_length": head_dim}
    if m.arch != "qwen35moe":
        meta["feed_forward_length"] = per_layer([m.ff_at(i) or m.expert_ff for i in layers])
    if m.window:
        meta["attention.sliding_window"] = m.window
    if m.experts:
        meta["expert_count"] = m.experts
        meta["expert_used_count"] = m.experts_used
        meta["expert_feed_forward_length"] = m.expert_ff
    if m.arch == "qwen35moe":
        meta["expert_shared_feed_forward_length"] = m.expert_ff

    if m.arch == "llama":
        meta |= {"vocab_size": m.vocab, "rope.dimension_count": head_dim}
    elif m.delta_heads:
        meta |= {
            "rope.dimension_count": 64,
            "rope.dimension_sections": [11, 11, 10, 0],
            "full_attention_interval": m.period,
            "ssm.conv_kernel": 4,
            "ssm.state_size": 128,
            "ssm.group_count": m.delta_heads,
            "ssm.time_step_rank": m.value_heads_a_key * m.delta_heads,
            "ssm.inner_size": 128 * m.value_heads_a_key * m.delta_heads,
        }
    elif m.arch == "gemma3":
        meta |= {"rope.scaling.type": "linear", "rope.scaling.factor": 8.0}
        if m.period != 6:
            meta["attention.sliding_window_pattern"] = m.period
    elif m.arch == "gemma4":
        meta |= {
            "attention.sliding_window_pattern": [not m.is_full(i) for i in layers],
            "attention.shared_kv_layers": sum(map(m.shares_kv, layers)),
            "attention.key_length_swa": m.head_dim,
            "attention.value_length_swa": m.head_dim,
            "rope.dimension_count": head_dim,
            "rope.dimension_count_swa": m.head_dim,
            "rope.freq_base_swa": 1e4,
            "embedding_length_per_layer_input": m.layer_embd,
            "final_logit_softcapping": m.softcap,
        }
    elif m.arch == "gpt-oss":
        meta |= {
            "rope.scaling.type": "yarn",
            "rope.scaling.factor": 32.0,
            "rope.scaling.original_context_length": m.rope_context,
        }
    return {f"{m.arch}.{key}": value for key, value in meta.items()}


def tokenizer(m: Model) -> Meta:
    """Byte-level BPE: ids 0-255 are bytes, then short words, then three control tokens."""
    stand_ins = itertools.count(256)
    tokens = [chr(b if 32 < b < 127 or 160 < b != 173 else next(stand_ins)) for b in range(256)]
    controls = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    letters = string.ascii_lowercase
    spellings = (itertools.product(tokens[32] + letters, *[letters] * n) for n in (1, 2, 3))
    count = m.vocab - len(tokens) - len(controls)
    words = ["".join(w) for w in itertools.islice(itertools.chain(*spellings), count)]
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": m.pre,
        "tokenizer.ggml.tokens": tokens + words + controls,
        "tokenizer.ggml.token_type": [1] * (m.vocab - 3) + [3] * 3,
        "tokenizer.ggml.merges": [f"{w[:-1]} {w[-1]}" for w in words],
        "tokenizer.ggml.bos_token_id": m.vocab - 3,
        "tokenizer.ggml.eos_token_id": m.vocab - 1,
        "tokenizer.ggml.add_bos_token": False,
        "tokenizer.chat_template": (
            "{% for message in messages %}"
            "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
            "{% endfor %}"
            "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
        ),
    }


def encode(value: str | bool | float | list, signed: bool = False) -> tuple[int, bytes]:
    """Return a value's GGUF type and bytes. Integers are u32, or i32 inside an array."""
    if isinstance(value, str):
        return 8, struct.pack("<Q", len(data := value.encode())) + data
    if isinstance(value, list):
        items = [encode(item, signed=True) for item in value]
        return 9, struct.pack("<IQ", items[0][0], len(items)) + b"".join(x for _, x in items)
    if isinstance(value, np.uint64):
        return 10, value.tobytes()
    tag, code = {bool: (7, "<?"), float: (6, "<f"), int: (4 + signed, "<i" if signed else "<I")}[
        type(value)
    ]
    return tag, struct.pack(code, value)


def write(path: Path, meta: Meta, plan: list[Tensor], seed: int) -> int:
    header = bytearray(struct.pack("<4sIQQ", b"GGUF", 3, len(plan), len(meta)))
    for key, value in meta.items():
        tag, data = encode(value)
        header += encode(key)[1] + struct.pack("<I", tag) + data
    offset = 0
    for t in plan:
        rank = len(t.shape)
        header += encode(t.name)[1]
        header += struct.pack(f"<I{rank}QIQ", rank, *t.shape, t.stored_as.id, offset)
        offset += t.size + -t.size % ALIGN
    header += bytes(-len(header) % ALIGN)
    with path.open("wb") as out:
        out.write(header)
        for t in plan:
            out.writelines(chunk.data for chunk in t.chunks(seed))
            out.write(bytes(-t.size % ALIGN))
    return len(header) + offset


def add_scales(plan: list[Tensor]) -> None:
    """NVFP4 and FP8 weights fill their range, and a tensor beside each matrix scales them down."""
    for t in [t for t in plan if t.kind in ("nvfp4", "f8_e4m3") and t.name.startswith("blk.")]:
        name = t.name.removesuffix("weight") + "scale"
        if all(other.name != name for other in plan):
            factor, t.std = t.std / 100, 100.0
            plan.append(Tensor(name, t.shape[2:] or (1,), bounds=(0.9 * factor, 1.1 * factor)))


def rotation(plan: list[Tensor]) -> Meta:
    """Files of Prism ML's types have rotated weights. Random ones look the same either way."""
    listed = [t for t in plan if t.kind in ("pq2_0", "ptq1_0")]
    listed = [t for t in listed if "ssm_alpha" not in t.name and "ssm_beta" not in t.name]
    widths = sorted({t.shape[0] for t in listed})
    if not listed:
        return {}
    keys: Meta = {
        "version": 1,
        "transform": "normalized-sylvester-walsh-hadamard",
        "axis": "input-last-dimension",
        "block_size": math.gcd(1024, *widths),
        "sign_mode": "explicit",
        "sign_widths": widths,
        "sign_values": (2 * Rng("signs").integers(1, sum(widths), 0, 1)[0] - 1).tolist(),
        "weight_names": [t.name for t in listed],
    }
    return {f"prism.hadamard.{name}": value for name, value in keys.items()}


def token_cost(m: Model, plan: list[Tensor]) -> tuple[int, int]:
    """Return the weight bytes read, and the matmul FLOPs spent, to decode one token."""
    size = flops = 0
    for t in plan:
        if "token_embd" in t.name and not (m.tied and t.name == "token_embd.weight"):
            continue
        used, total = (m.experts_used, m.experts) if "_exps." in t.name else (1, 1)
        size += t.size * used // total
        flops += 2 * t.count * used // total if t.std else 0
    return size, flops


def main(presets: dict[str, Model]) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("preset", nargs="?", choices=presets, metavar="PRESET")
    parser.add_argument("out", nargs="?", type=Path, metavar="OUT.gguf")
    parser.add_argument("--quant", default="q4_k_m", type=str.lower, choices=["q4_k_m", *TYPES])
    parser.add_argument("--layers", type=int, metavar="N", help="override the layer count")
    parser.add_argument("--seed", type=int, default=1, metavar="S", help="default: 1")
    parser.add_argument("--list", action="store_true", help="describe the presets")
    parser.add_argument("--experts", type=int, help="the most that a layer has")
    args = parser.parse_args()

    if args.list:
        print(f"{'preset':20} {'arch':14} layers  params (M)  weights (MB)  MB/token  MFLOP/token")
        for name, m in presets.items():
            assign_types(m, plan := list(tensors(m)), args.quant)
            totals = sum(t.count for t in plan), sum(t.size for t in plan), *token_cost(m, plan)
            cells = (f"{x / 1e6:{w}.1f}" for x, w in zip(totals, (11, 13, 9, 12), strict=True))
            print(f"{name:20} {m.arch:14} {m.layers:6}", *cells)
        return
    if args.out is None:
        parser.error("give PRESET and OUT.gguf, or --list")

    m = presets[args.preset]
    if args.layers is not None:
        if args.layers < (least := min(m.period, 2)):
            parser.error(f"{args.preset} needs --layers of at least {least}")
        m = replace(m, layers=args.layers, period=min(m.period, args.layers))
    if args.experts is not None:
        m = replace(m, experts=min(m.experts, max(args.experts, m.experts_used)))
    assign_types(m, plan := list(tensors(m)), args.quant)
    mixed_type = TYPES["mxfp4"].file_type if m.arch == "gpt-oss" else 15
    meta: Meta = {
        "general.architecture": m.arch,
        "general.name": f"synthetic {args.preset}",
        "general.file_type": TYPES[args.quant].file_type if args.quant in TYPES else mixed_type,
        "general.quantization_version": 2,
    }
    meta |= rotation(plan)
    add_scales(plan)
    try:
        size = write(args.out, meta | hyperparameters(m) | tokenizer(m), plan, args.seed)
    except OSError as error:
        parser.exit(1, f"cannot write {args.out}: {error.strerror}\n")
    read, flops = token_cost(m, plan)
    print(f"file_bytes={size} weight_bytes_per_token={read} matmul_flops_per_token={flops}")


if __name__ == "__main__":
    main(PRESETS)
