"""Float64 references of the trained drafters. They share no code with zinc, and keep no cache.

Each takes the tokens so far, whose last the target has yet to consume, and the drafts that
followed. It yields the logits behind each draft.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import reference_forward as forward
import reference_layers as layers
from reference_gguf import Floats, Ints
from reference_layers import Scope, ffn, join_heads, model_rope, split_heads


@dataclass
class Recorder(layers.Dump):
    seen: dict[str, Floats] = field(default_factory=dict)

    def write(self, name: str, x: Floats | Ints) -> None:
        self.seen[name] = x.astype(np.float64)


def run_target(target: Scope, tokens: list[int]) -> dict[str, Floats]:
    """Its intermediate values by name, for all the tokens that it has consumed."""
    recorder = Recorder(Path())
    architecture = forward.ARCHITECTURES[target.metadata["general.architecture"]]
    architecture(replace(target, dump=recorder), np.array(tokens[:-1]))
    return recorder.seen


def layer_inputs(target: Scope, drafter: Scope, tokens: list[int]) -> Floats:
    seen = run_target(target, tokens)
    return np.hstack([seen[f"blk.{i - 1}.out"] for i in drafter.key("target_layers")])


def attend_to(
    layer: Scope, q: Floats, k: Floats, v: Floats, visible: NDArray[np.bool_], scale: float
) -> Floats:
    """`visible` has a flag for each query and key."""
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], axis=1) for x in (k, v))
    scores = np.where(visible, scale * np.einsum("thd,shd->hts", q, k), -np.inf)
    return layer.linear(
        "attn_output", join_heads(np.einsum("hts,shd->thd", layers.softmax(scores), v))
    )


def rotate_from(rope: layers.Rope, x: Floats, position: int) -> Floats:
    return rope(np.pad(x, ((position, 0), (0, 0), (0, 0))))[position:]


def embed(target: Scope, drafter: Scope, tokens: list[int], scale: float = 1.0) -> Floats:
    owner = drafter if drafter.has("token_embd.weight") else target
    return layers.embed(owner, np.array(tokens), scale)


def unembed(target: Scope, drafter: Scope, x: Floats) -> Floats:
    return layers.unembed(drafter if drafter.has("output.weight") else target, x)


def mtp(target: Scope, drafter: Scope, tokens: list[int], drafts: list[int]) -> Iterator[Floats]:
    hidden = np.pad(forward.qwen35_hidden(target, np.array(tokens))[:-1], ((1, 0), (0, 0)))
    for draft in drafts:
        last = forward.qwen35_draft_hidden(drafter, np.array(tokens), hidden)[-1:]
        yield forward.qwen35_draft_logits(drafter, last)[0]
        tokens, hidden = [*tokens, draft], np.vstack([hidden, last])


def assistant(
    target: Scope, drafter: Scope, tokens: list[int], drafts: list[int]
) -> Iterator[Floats]:
    seen, n = run_target(target, tokens), len(tokens) - 1
    last_layers = {
        local: i for i, local in enumerate(target.key("attention.sliding_window_pattern"))
    }
    hidden = seen["output_norm"][-1:]
    for token in [tokens[-1], *drafts[:-1]]:
        embedding = layers.embed(target, np.array([token]), math.sqrt(hidden.shape[1]))
        x = drafter.linear("nextn.pre_projection", np.hstack([embedding, hidden]))
        for layer in map(drafter.layer, range(drafter.key("block_count"))):
            local = layer.layer_key("attention.sliding_window_pattern")
            k, v = (seen[f"blk.{last_layers[local]}.{name}"] for name in "kv")
            q = split_heads(layer.linear("attn_q", layer.norm("attn_norm", x)), k.shape[2])
            rope = layers.gemma_local_rope(drafter) if local else model_rope(drafter)
            q = rotate_from(rope, layer.norm("attn_q_norm", q), n)
            visible = n - np.arange(n) < (
                drafter.key("attention.sliding_window") if local else n + 1
            )
            x = x + layer.norm("post_attention_norm", attend_to(layer, q, k, v, visible, 1.0))
            x = x + layer.norm("post_ffw_norm", ffn(layer, layer.norm("ffn_norm", x), layers.geglu))
            x = x * layer.values("layer_output_scale.weight")
        z = drafter.norm("output_norm", x)
        hidden = drafter.linear("nextn.post_projection", z)
        yield drafter.linear("token_embd", z)[0]


def eagle3(target: Scope, drafter: Scope, tokens: list[int], drafts: list[int]) -> Iterator[Floats]:
    features = layer_inputs(target, drafter, tokens)
    if drafter.key("norm_before_fc", False):
        features = drafter.norm("enc.output_norm", features)
    features = drafter.linear("fc", features)
    layer, rope = drafter.layer(0), model_rope(drafter, adjacent_pairs=True)
    for draft in drafts:
        normed = layer.norm("attn_norm_2", features)
        both = np.hstack([layer.norm("attn_norm", embed(target, drafter, tokens[1:])), normed])
        x = normed if drafter.key("norm_before_residual", False) else features
        x = x + layers.attention(layer, both, rope)
        x = (x + ffn(layer, layer.norm("ffn_norm", x), layers.swiglu))[-1:]
        yield unembed(target, drafter, drafter.norm("output_norm", x))[0]
        tokens, features = [*tokens, draft], np.vstack([features, x])


def convolve(layer: Scope, part: str, side: int, y: Floats, source: Floats) -> Floats:
    """DFlash2's dynamic convolution; for the others, y itself."""
    if not layer.has(f"{part}_conv_base"):
        return y
    base = layer.values(f"{part}_conv_base")[side]
    more = layer.linear(f"{part}_conv_proj", source).reshape(len(y), 2, len(base), -1)[:, side]
    taps = base + np.repeat(more, layer.key("conv_group_size"), axis=2)
    earlier = np.stack([np.pad(y, ((j, 0), (0, 0)))[: len(y)] for j in range(len(base))], axis=1)
    return (taps * earlier).sum(axis=1)


def block_attention(layer: Scope, context: Floats, x: Floats) -> Floats:
    size, rope, both = (
        layer.head_size,
        model_rope(replace(layer, index=None)),
        np.vstack([context, x]),
    )
    q = layer.norm("attn_q_norm", split_heads(layer.linear("attn_q", x), size))
    k, v = (split_heads(layer.linear(name, both), size) for name in ("attn_k", "attn_v"))
    q, k = rotate_from(rope, q, len(context)), rope(layer.norm("attn_k_norm", k))
    age = np.arange(len(context), len(both))[:, None] - np.arange(len(both))
    visible = age < (layers.periodic_window(layer, 0) or len(both))
    if layer.key("attention.causal", False):
        visible &= age >= 0
    return attend_to(layer, q, k, v, visible, size**-0.5)


def block_rows(target: Scope, drafter: Scope, tokens: list[int], count: int) -> Floats:
    """The normed rows that give `count` drafts."""
    context = drafter.norm(
        "enc.output_norm", drafter.linear("fc", layer_inputs(target, drafter, tokens))
    )
    first_drafts = drafter.has("markov_w1.weight") and drafter.key("sample_from_anchor", True)
    masks = [drafter.metadata["tokenizer.ggml.mask_token_id"]] * (count - first_drafts)
    x = embed(target, drafter, [tokens[-1], *masks], drafter.key("embedding_scale", 1.0))
    for layer in drafter.layers():
        u = layer.norm("attn_norm", x)
        h = block_attention(layer, context, convolve(layer, "attn", 0, u, u))
        x = x + convolve(layer, "attn", 1, h, u)
        u = layer.norm("ffn_norm", x)
        h = ffn(layer, convolve(layer, "ffn", 0, u, u), layers.swiglu)
        x = x + convolve(layer, "ffn", 1, h, u)
    return drafter.norm("output_norm", x)[-count:]


def dflash(target: Scope, drafter: Scope, tokens: list[int], drafts: list[int]) -> Iterator[Floats]:
    """Also DFlash2, before its selector, and DSpark."""
    logits = unembed(target, drafter, block_rows(target, drafter, tokens, len(drafts)))
    logits = layers.softcap(
        logits * drafter.key("logit_scale", 1.0), drafter.key("final_logit_softcapping", 0.0)
    )
    if drafter.has("markov_w1.weight"):
        before = drafter.values("markov_w1.weight")[[tokens[-1], *drafts[:-1]]]
        logits = logits + drafter.linear("markov_w2", before)
    yield from logits


DRAFTERS = {
    "qwen35": mtp,
    "qwen35moe": mtp,
    "gemma4-assistant": assistant,
    "dflash": dflash,
    "eagle3": eagle3,
}


def head_tokens(target: Scope, drafter: Scope) -> Ints:
    """The token that each of a row's logits is for."""
    if drafter.has("d2t"):
        return drafter.values("d2t").astype(np.int64)
    return np.arange(len(target.tensor("token_embd.weight")))


def draft_logits(target: Scope, drafter: Scope, tokens: list[int], drafts: list[int]) -> Floats:
    architecture = DRAFTERS[drafter.metadata["general.architecture"]]
    return np.array(list(architecture(target, drafter, tokens, drafts)))


def draft_scores(
    target: Scope,
    drafter: Scope,
    tokens: list[int],
    drafts: list[int],
    columns: np.ndarray | slice = slice(None),
) -> Floats:
    """Those logits or, with DFlash2's selector, its scores: -inf for all but the candidates."""
    logits = draft_logits(target, drafter, tokens, drafts)[:, columns]
    if not drafter.has("selector_hidden.weight"):
        return logits
    hidden = drafter.linear("selector_hidden", block_rows(target, drafter, tokens, len(drafts)))
    before = drafter.values("selector_predecessor.weight")[[tokens[-1], *drafts[:-1]]]
    scores = logits + drafter.linear("selector_successor", before * hidden)[:, columns]
    least = np.sort(logits)[:, -drafter.key("selector_top_k"), None]
    return np.where(logits >= least, scores, -np.inf)
