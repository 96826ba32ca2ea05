"""The float64 layers from which reference_forward.py builds each architecture."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from reference_gguf import (
    Floats,
    Ints,
    ModelError,
    Tensor,
)

# --------------------------------------------------------------------------------------
# Element-wise and row-wise operations
# --------------------------------------------------------------------------------------


def softplus(x: Floats) -> Floats:
    return np.logaddexp(0, x)


def sigmoid(x: Floats) -> Floats:
    return np.exp(-softplus(-x))


def silu(x: Floats) -> Floats:
    return x * sigmoid(x)


def gelu(x: Floats) -> Floats:
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def swiglu(gate: Floats, up: Floats) -> Floats:
    return silu(gate) * up


def geglu(gate: Floats, up: Floats) -> Floats:
    return gelu(gate) * up


def clamped_swiglu(gate: Floats, up: Floats) -> Floats:
    gate = np.minimum(gate, 7)
    return gate * sigmoid(1.702 * gate) * (np.clip(up, -7, 7) + 1)


def softmax(x: Floats) -> Floats:
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def softcap(x: Floats, cap: float) -> Floats:
    return cap * np.tanh(x / cap) if cap else x


def unit_length(x: Floats, eps: float) -> Floats:
    return x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), eps)


def split_heads(x: Floats, head_size: int) -> Floats:
    return x.reshape(len(x), -1, head_size)


def join_heads(x: Floats) -> Floats:
    return x.reshape(len(x), -1)


def matmul(weight: Tensor, x: Floats) -> Floats:
    """x times the transposed weight, a slab of rows at a time to bound memory."""
    slab = 1024
    return np.hstack([x @ weight[r : r + slab].values().T for r in range(0, len(weight), slab)])


Glu = Callable[[Floats, Floats], Floats]


# --------------------------------------------------------------------------------------
# Access to one model's keys and tensors
# --------------------------------------------------------------------------------------


@dataclass
class Dump:
    """Writes NAME.f32 files and lists them, in order of computation, in index.txt."""

    directory: Path
    lines: list[str] = field(default_factory=list)

    def write(self, name: str, x: Floats | Ints) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        x.astype("<f4").tofile(self.directory / f"{name}.f32")
        shape = "x".join(map(str, x.shape))
        self.lines.append(f"{name} {shape} rms={math.sqrt(np.mean(x**2)):.6g}\n")
        (self.directory / "index.txt").write_text("".join(self.lines))


@dataclass(frozen=True)
class Scope:
    """The whole model (index None) or one layer, whose tensor names start with `blk.N.`."""

    metadata: dict[str, Any]
    tensors: dict[str, Tensor]
    dump: Dump | None = None
    delta_chunk: int = 0
    index: int | None = None

    def layer(self, index: int) -> Scope:
        return Scope(self.metadata, self.tensors, self.dump, self.delta_chunk, index)

    def layers(self) -> list[Scope]:
        """The main stack, without a trailing multi-token-prediction layer."""
        count = self.key("block_count") - self.key("nextn_predict_layers", 0)
        return [self.layer(i) for i in range(count)]

    def key(self, name: str, default: Any = None) -> Any:
        full_name = f"{self.metadata['general.architecture']}.{name}"
        value = self.metadata.get(full_name, default)
        if value is None:
            raise ModelError(f"missing key {full_name}")
        return value

    def layer_key(self, name: str, default: Any = None) -> Any:
        """A key that is either one value or one value per layer."""
        value = self.key(name, default)
        return value[self.index or 0] if isinstance(value, list) else value

    @property
    def eps(self) -> float:
        return self.key("attention.layer_norm_rms_epsilon")

    @property
    def head_size(self) -> int:
        default = self.key("embedding_length") // self.layer_key("attention.head_count")
        return self.key("attention.key_length", default)

    def qualified(self, name: str) -> str:
        return name if self.index is None else f"blk.{self.index}.{name}"

    def has(self, name: str) -> bool:
        return self.qualified(name) in self.tensors

    def tensor(self, name: str) -> Tensor:
        if not self.has(name):
            raise ModelError(f"missing tensor {self.qualified(name)}")
        return self.tensors[self.qualified(name)]

    def values(self, name: str) -> Floats:
        return self.tensor(name).values()

    def linear(self, name: str, x: Floats) -> Floats:
        y = matmul(self.tensor(f"{name}.weight"), x)
        return y + self.values(f"{name}.bias") if self.has(f"{name}.bias") else y

    def expert_linear(self, name: str, expert: int, x: Floats) -> Floats:
        y = matmul(self.tensor(f"{name}.weight")[expert], x)
        if self.has(f"{name}.scale"):
            y = y * self.values(f"{name}.scale")[expert]
        return y + self.values(f"{name}.bias")[expert] if self.has(f"{name}.bias") else y

    def rms(self, x: Floats) -> Floats:
        return x / np.sqrt(np.mean(x**2, axis=-1, keepdims=True) + self.eps)

    def norm(self, name: str, x: Floats) -> Floats:
        return self.trace(name, self.rms(x) * self.values(f"{name}.weight"))

    def trace(self, name: str, x: Any) -> Any:
        if self.dump:
            self.dump.write(self.qualified(name), x)
        return x


# --------------------------------------------------------------------------------------
# Rotary position embedding and attention
# --------------------------------------------------------------------------------------


@dataclass(frozen=True)
class Rope:
    frequencies: Floats
    magnitude: float = 1.0
    adjacent_pairs: bool = False

    def __call__(self, x: Floats) -> Floats:
        """Rotate [tokens][heads][head size]; values past the last pair are left alone."""
        i = np.arange(len(self.frequencies))
        a, b = (2 * i, 2 * i + 1) if self.adjacent_pairs else (i, i + len(i))
        angle = np.arange(len(x))[:, None, None] * self.frequencies
        cos, sin = self.magnitude * np.cos(angle), self.magnitude * np.sin(angle)
        y = x.copy()
        y[..., a] = x[..., a] * cos - x[..., b] * sin
        y[..., b] = x[..., a] * sin + x[..., b] * cos
        return y


def base_frequencies(base: float, rotated: int) -> Floats:
    return base ** (-2 * np.arange(rotated // 2) / rotated)


def model_rope(model: Scope, adjacent_pairs: bool = False, rounds_ramp: bool = True) -> Rope:
    """The rope that the `rope.*` keys and the optional `rope_freqs` tensor describe."""
    rotated = model.key("rope.dimension_count", model.head_size)
    base = model.key("rope.freq_base", 10000.0)
    kind = model.key("rope.scaling.type", "linear")
    factor = model.key("rope.scaling.factor", model.key("rope.scale_linear", 0.0)) or 1.0
    magnitude = model.key("rope.scaling.attn_factor", 1.0)
    frequencies = base_frequencies(base, rotated)
    if model.has("rope_freqs.weight"):
        frequencies /= model.values("rope_freqs.weight")
    if kind == "linear":
        frequencies /= factor
    elif kind == "yarn":
        context = model.key("rope.scaling.original_context_length", model.key("context_length"))

        def pair_making(turns: float) -> float:
            return rotated * math.log(context / (2 * math.pi * turns)) / (2 * math.log(base))

        low = pair_making(model.key("rope.scaling.yarn_beta_fast", 32))
        high = pair_making(model.key("rope.scaling.yarn_beta_slow", 1))
        if rounds_ramp:
            low, high = math.floor(low), math.ceil(high)
        low, high = max(0, low), min(rotated - 1, high)
        ramp = np.clip((np.arange(rotated // 2) - low) / max(0.001, high - low), 0, 1)
        frequencies *= 1 - ramp + ramp / factor
        magnitude *= 1 + 0.1 * math.log(max(factor, 1))
    elif kind != "none":
        raise ModelError(f"unsupported rope scaling {kind}")
    return Rope(frequencies, magnitude, adjacent_pairs)


def gemma_local_rope(model: Scope) -> Rope:
    rotated = model.key("rope.dimension_count", model.head_size)
    rotated = model.key("rope.dimension_count_swa", rotated)
    return Rope(base_frequencies(model.key("rope.freq_base_swa", 10000.0), rotated))


def periodic_window(layer: Scope, default_period: int) -> int:
    """This layer's window; the last layer of every period sees everything (0)."""
    period = layer.key("attention.sliding_window_pattern", default_period)
    assert layer.index is not None
    if isinstance(period, list):
        is_global = not period[layer.index]
    else:
        is_global = period > 0 and (layer.index + 1) % period == 0
    return 0 if is_global else layer.key("attention.sliding_window", 0)


def attend(layer: Scope, q: Floats, k: Floats, v: Floats, scale: float, window: int = 0) -> Floats:
    """Causal grouped-query attention over [tokens][heads][head size] inputs."""
    for name, x in (("q", q), ("k", k), ("v", v)):
        layer.trace(name, x)
    count, heads, _ = q.shape
    age = np.arange(count)[:, None] - np.arange(count)
    visible = (age >= 0) & (age < (window or count))
    has_sinks = layer.has("attn_sinks.weight")
    sinks = layer.values("attn_sinks.weight") if has_sinks else np.full(heads, -np.inf)
    out = []
    for head in range(heads):
        kv_head = head // (heads // k.shape[1])
        scores = np.where(visible, scale * q[:, head] @ k[:, kv_head].T, -np.inf)
        weights = softmax(np.hstack([scores, np.full((count, 1), sinks[head])]))
        out.append(weights[:, :count] @ v[:, kv_head])
    return layer.trace("attended", np.hstack(out))


def project_qkv(layer: Scope, x: Floats) -> list[Floats]:
    if layer.has("attn_qkv.weight"):
        heads = layer.layer_key("attention.head_count")
        kv_heads = layer.layer_key("attention.head_count_kv", heads)
        fused = split_heads(layer.linear("attn_qkv", x), layer.head_size)
        return np.split(fused, [heads, heads + kv_heads], axis=1)
    return [split_heads(layer.linear(f"attn_{p}", x), layer.head_size) for p in "qkv"]


def attention(
    layer: Scope,
    x: Floats,
    rope: Rope,
    *,
    qk_norm: bool = False,
    window: int = 0,
    scale: float | None = None,
) -> Floats:
    q, k, v = project_qkv(layer, x)
    if qk_norm:
        q, k = layer.norm("attn_q_norm", q), layer.norm("attn_k_norm", k)
    out = attend(layer, rope(q), rope(k), v, scale or layer.head_size**-0.5, window)
    return layer.trace("mixer_out", layer.linear("attn_output", out))


def gated_attention(layer: Scope, x: Floats, rope: Rope) -> Floats:
    size = layer.head_size
    q, gate = np.split(split_heads(layer.linear("attn_q", x), 2 * size), 2, axis=-1)
    q = layer.norm("attn_q_norm", q)
    k = layer.norm("attn_k_norm", split_heads(layer.linear("attn_k", x), size))
    v = split_heads(layer.linear("attn_v", x), size)
    out = attend(layer, rope(q), rope(k), v, size**-0.5) * sigmoid(join_heads(gate))
    return layer.trace("mixer_out", layer.linear("attn_output", out))


# --------------------------------------------------------------------------------------
# Gated delta net. The two rules take one head and return (outputs, final state).
# --------------------------------------------------------------------------------------


def delta_rule(q: Floats, k: Floats, v: Floats, g: Floats, beta: Floats) -> tuple[Floats, Floats]:
    state = np.zeros((k.shape[1], v.shape[1]))
    out = np.empty_like(v)
    for t in range(len(q)):
        state *= np.exp(g[t])
        state += np.outer(k[t], beta[t] * (v[t] - k[t] @ state))
        out[t] = q[t] @ state
    return out, state


def chunked_delta_rule(
    q: Floats, k: Floats, v: Floats, g: Floats, beta: Floats, chunk: int
) -> tuple[Floats, Floats]:
    state = np.zeros((k.shape[1], v.shape[1]))
    out = np.empty_like(v)
    for start in range(0, len(q), chunk):
        rows = slice(start, start + chunk)
        qc, kc, vc, bc = q[rows], k[rows], v[rows], beta[rows, None]
        gamma = np.cumsum(g[rows])[:, None]
        decay = np.tril(np.exp(np.minimum(gamma - gamma.T, 0)))
        system = np.eye(len(qc)) + np.tril(bc * decay * (kc @ kc.T), -1)
        u = np.linalg.solve(system, bc * vc)
        w = np.linalg.solve(system, bc * np.exp(gamma) * kc)
        delta = u - w @ state
        out[rows] = (np.exp(gamma) * qc) @ state + (decay * (qc @ kc.T)) @ delta
        state = np.exp(gamma[-1]) * state + (np.exp(gamma[-1] - gamma) * kc).T @ delta
    return out, state


def causal_conv(x: Floats, kernel: Floats) -> Floats:
    """Depthwise convolution; the last tap of [channels][taps] meets the current token."""
    taps = kernel.shape[1]
    padded = np.pad(x, ((taps - 1, 0), (0, 0)))
    return sum((kernel[:, j] * padded[j : j + len(x)] for j in range(taps)), np.zeros_like(x))


def gated_delta_net(layer: Scope, x: Floats) -> Floats:
    size, key_heads = layer.key("ssm.state_size"), layer.key("ssm.group_count")
    mixed = layer.trace("gdn_qkv", layer.linear("attn_qkv", x))
    mixed = layer.trace("gdn_conv", silu(causal_conv(mixed, layer.values("ssm_conv1d.weight"))))
    q, k, v = np.split(split_heads(mixed, size), [key_heads, 2 * key_heads], axis=1)
    q, k = unit_length(q, layer.eps) / math.sqrt(size), unit_length(k, layer.eps)
    beta = layer.trace("gdn_beta", sigmoid(layer.linear("ssm_beta", x)))
    step = softplus(layer.linear("ssm_alpha", x) + layer.values("ssm_dt.bias"))
    g = layer.trace("gdn_g", layer.values("ssm_a") * step)
    out, state = np.empty_like(v), np.empty((v.shape[1], size, size))
    for h in range(v.shape[1]):
        head = (q[:, h % key_heads], k[:, h % key_heads], v[:, h], g[:, h], beta[:, h])
        chunk = layer.delta_chunk
        out[:, h], state[h] = chunked_delta_rule(*head, chunk) if chunk else delta_rule(*head)
    layer.trace("gdn_state", state)
    out = join_heads(layer.norm("ssm_norm", layer.trace("gdn_out", out)))
    out = out * silu(layer.linear("attn_gate", x))
    return layer.trace("mixer_out", layer.linear("ssm_out", out))


# --------------------------------------------------------------------------------------
# Feed-forward networks, embedding and head
# --------------------------------------------------------------------------------------


def ffn(layer: Scope, x: Floats, glu: Glu, suffix: str = "") -> Floats:
    hidden = glu(layer.linear(f"ffn_gate{suffix}", x), layer.linear(f"ffn_up{suffix}", x))
    layer.trace(f"ffn_hidden{suffix}", hidden)
    return layer.trace(f"ffn_out{suffix}", layer.linear(f"ffn_down{suffix}", hidden))


def expert_ffn(layer: Scope, expert: int, x: Floats, glu: Glu) -> Floats:
    if layer.has("ffn_gate_up_exps.weight"):
        gate, up = np.split(layer.expert_linear("ffn_gate_up_exps", expert, x), 2, axis=-1)
    else:
        gate = layer.expert_linear("ffn_gate_exps", expert, x)
        up = layer.expert_linear("ffn_up_exps", expert, x)
    return layer.expert_linear("ffn_down_exps", expert, glu(gate, up))


def moe(layer: Scope, x: Floats, glu: Glu, router_input: Floats | None = None) -> Floats:
    scores = layer.linear("ffn_gate_inp", x if router_input is None else router_input)
    layer.trace("router_logits", scores)
    chosen = np.argsort(-scores, axis=-1, kind="stable")[:, : layer.key("expert_used_count")]
    weights = softmax(np.take_along_axis(scores, chosen, axis=-1))
    layer.trace("router_ids", chosen)
    layer.trace("router_weights", weights)
    out = np.zeros_like(x)
    for expert in np.unique(chosen):
        rows, slots = np.nonzero(chosen == expert)
        out[rows] += weights[rows, slots, None] * expert_ffn(layer, expert, x[rows], glu)
    return layer.trace("moe_out", out)


def embed(model: Scope, tokens: Ints, scale: float = 1.0) -> Floats:
    return model.trace("embedding", scale * model.tensor("token_embd.weight")[tokens].values())


def unembed(model: Scope, x: Floats) -> Floats:
    return model.linear("output" if model.has("output.weight") else "token_embd", x)


def head(model: Scope, x: Floats) -> Floats:
    return unembed(model, model.norm("output_norm", x))
