#!/usr/bin/env python3
"""Write a random model of any preset: those of synth_gguf.py, or the hybrids and variations here.

A family's layers follow a pattern, with a letter for each: A attends to everything and W within a
window, L has latent attention, M is Mamba-2, C a short convolution, D a delta net, and F a
feed-forward part alone.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import synth_gguf as synth
import synth_streams
from synth_gguf import Meta, Tensor, bias, gated_mlp, matrix, norm


# fmt: off
@dataclass(frozen=True)
class Family(synth.Model):
    """`period` counts the first layers that have every kind of part."""

    pattern: str = "A"            # repeated for as long as there are layers
    dense_layers: int = 0         # the first layers of a model with experts, which have none
    shared_ff: int = 0
    latent: int = 0               # Nemotron: the width of the routed experts' inputs
    state: tuple[int, ...] = ()   # of M and D: heads, a head's width, a key's width, key heads
    taps: int = 4
    mla: tuple[int, ...] = ()     # of L: the queries' rank, the cache's, rope, a value's width
    traits: str = ""              # words that add tensors, such as "qk_norm"
    keys: Meta = field(default_factory=dict, hash=False)

    def kind(self, layer: int) -> str:
        return self.pattern[layer % len(self.pattern)]

    def has(self, trait: str) -> bool:
        return trait in self.traits.split()

    @property
    def is_nemotron(self) -> bool:
        return self.arch.startswith("nemotron")


def yarn(factor: float, context: int, log_multiplier: float, temperature: float) -> Meta:
    return {"rope.scaling.type": "yarn", "rope.scaling.factor": factor,
            "rope.scaling.original_context_length": context,
            "rope.scaling.yarn_log_multiplier": log_multiplier,
            "attention.temperature_scale": temperature}


SIGMOID: Meta = {"expert_gating_func": 2}
SCALED: Meta = {"expert_weights_norm": True, "expert_weights_scale": 2.5}
GROUPS: Meta = {"expert_group_count": 4, "expert_group_used_count": 2}
GRANITE: Meta = {"embedding_scale": 1.5, "residual_scale": 0.6, "logit_scale": 2.0,
                 "attention.scale": 0.125}
NEMOTRON_3 = "MFMFMAFMFMFMAFMFMFMAFMFMFMAFMFMFMAFMFMFMFMAFMFMFMFMF"
EXPERTS: dict[str, Any] = {"experts": 8, "experts_used": 3, "expert_ff": 64}
MAMBA, DELTA = (8, 24, 32, 2), (6, 32, 32, 2)


def tiny(arch: str, layers: int, ff: int = 96, **more: Any) -> Family:
    """The large epsilon makes it matter which one a norm takes."""
    return Family(arch, layers, 128, ff, 4, 2, 32, rope_base=1e3, eps=1e-2, **more)


FAMILIES: dict[str, synth.Model] = {
    # arch, layers, embd, ff, heads, kv_heads, head_dim, vocab, context
    "muse-glimmer-30b": Family(
        "muse-glimmer", 52, 6656, 19968, 32, 2, 128, 202048, 131072, rope_base=5e5, eps=1e-5,
        pattern="WWWA", period=4, window=2048, traits="qk_norm gate sandwich",
        keys={"logit_scale": 0.196116, "final_logit_softcapping": 20.0}),
    "ministral3-8b": Family(
        "mistral3", 34, 4096, 14336, 32, 8, 128, 131072, 262144, eps=1e-5,
        keys=yarn(16.0, 16384, 1.0, 0.1)),
    "nemotron3-30b-a3b": Family(
        "nemotron_h_moe", 52, 2688, 0, 32, 2, 128, 131072, 262144, eps=1e-5, pattern=NEMOTRON_3,
        period=6, state=(64, 64, 128, 8), experts=128, experts_used=6, expert_ff=1856,
        shared_ff=3712, traits="choice_bias", keys=SCALED | {"attention.layer_norm_epsilon": 1e-5}),
    "lfm2-1.2b": Family(
        "lfm2", 16, 2048, 8192, 32, 8, 64, 65536, 128000, eps=1e-5, tied=True, taps=3,
        pattern="CCACCACCACACACAC", period=3, traits="qk_norm"),
    "lfm2-8b-a1b": Family(
        "lfm2moe", 24, 2048, 7168, 32, 8, 64, 65536, 128000, eps=1e-5, tied=True, taps=3,
        pattern="CCACCCACCCACCCACCCACCACC", period=4, dense_layers=2, experts=32, experts_used=4,
        expert_ff=1792, traits="qk_norm choice_bias", keys=SIGMOID),
    # Its pattern, feed-forward width and vocabulary are estimates that give its size.
    "lfm3-1.7b": Family(
        "lfm3", 24, 2048, 7168, 16, 4, 128, 128000, 131072, eps=1e-5, tied=True, taps=7,
        pattern="CWCA", period=4, window=256, traits="qk_norm head_gate sandwich",
        keys={"rope.freq_base_swa": 1e4}),
    # These are half of Qwen3-Next-80B-A3B's layers, which is what a test machine's disk holds.
    "qwen3-next-half": Family(
        "qwen3next", 24, 2048, 0, 16, 2, 256, 151936, 262144, rope_base=1e7, pattern="DDDA",
        period=4, state=(32, 128, 128, 16), experts=512, experts_used=10, expert_ff=512,
        shared_ff=512, traits="qk_norm", keys={"rope.dimension_count": 64}),
    "glm-4.7-flash": Family(
        "deepseek2", 47, 2048, 10240, 20, 1, 256, 154880, 202752, eps=1e-5, pattern="L", period=2,
        mla=(768, 512, 64, 256), dense_layers=1, experts=64, experts_used=4, expert_ff=1536,
        shared_ff=1536, traits="choice_bias", keys=SIGMOID | SCALED),
    # These are a sixth of its layers.
    "mistral-small-4-cut": Family(
        "mistral4", 6, 4096, 12288, 32, 1, 128, 131072, 262144, pattern="L", period=1,
        mla=(1024, 256, 64, 128), experts=128, experts_used=4, expert_ff=2048, shared_ff=2048,
        keys=yarn(128.0, 8192, 0.1, 0.1) | {"attention.temperature_length": 8192,
                                            "expert_weights_norm": True}),

    "tiny-muse-glimmer": tiny(
        "muse-glimmer", 3, pattern="WAW", window=24, traits="qk_norm gate sandwich",
        keys={"logit_scale": 0.7, "final_logit_softcapping": 2.0}),
    "tiny-deepseek2": tiny(
        "deepseek2", 3, pattern="L", mla=(96, 64, 16, 48), dense_layers=1, shared_ff=64,
        traits="choice_bias", keys=SIGMOID | SCALED | GROUPS, **EXPERTS),
    "tiny-deepseek2-lite": tiny(
        "deepseek2", 2, pattern="L", mla=(0, 64, 16, 32), dense_layers=1, shared_ff=64,
        traits="kv_b", keys=yarn(4.0, 24, 0.0707, 0.0), **EXPERTS),
    "tiny-mistral4": tiny(
        "mistral4", 2, pattern="L", mla=(96, 32, 16, 32), shared_ff=64, **EXPERTS,
        keys=yarn(4.0, 24, 0.07, 0.3) | {"attention.temperature_length": 24,
                                         "expert_weights_norm": True}),
    "tiny-gemma2": tiny(
        "gemma2", 2, pattern="W", window=24, tied=True, traits="sandwich",
        keys={"attn_logit_softcapping": 3.0, "final_logit_softcapping": 3.0}),
    "tiny-mistral3": tiny(
        "mistral3", 2, keys=yarn(4.0, 24, 0.7, 0.3) | {"rope.scaling.yarn_beta_fast": 2.0,
                                                       "rope.scaling.yarn_beta_slow": 0.25}),
    "tiny-nemotron_h": tiny("nemotron_h", 5, pattern="MFAMF", state=MAMBA, traits="ffn_bias"),
    "tiny-nemotron_h_moe": tiny(
        "nemotron_h_moe", 4, 0, pattern="MFAF", state=MAMBA, shared_ff=96, traits="choice_bias",
        keys=SCALED, **EXPERTS),
    "tiny-nemotron-latent": tiny(
        "nemotron_h_moe", 3, 0, pattern="MFA", state=(4, 32, 16, 1), shared_ff=96, latent=64,
        traits="choice_bias", **EXPERTS),
    "tiny-lfm2": tiny("lfm2", 3, pattern="CWC", taps=3, window=24, traits="qk_norm"),
    "tiny-lfm3": tiny(
        "lfm3", 4, pattern="CWCA", taps=7, window=24, traits="qk_norm head_gate sandwich",
        keys={"rope.freq_base_swa": 100.0}),
    "tiny-lfm2moe": tiny(
        "lfm2moe", 3, pattern="CAC", taps=3, dense_layers=1, traits="qk_norm choice_bias",
        keys=SIGMOID, **EXPERTS),
    "tiny-qwen3next": tiny(
        "qwen3next", 2, 0, pattern="DA", state=DELTA, shared_ff=96, traits="qk_norm",
        keys={"rope.dimension_count": 8}, **EXPERTS),
    "tiny-qwen3next-early": tiny(
        "qwen3next", 2, 0, pattern="DA", state=DELTA, shared_ff=96, traits="qk_norm ssm_in",
        **EXPERTS),
    "tiny-granite": tiny("granite", 2, keys=GRANITE),
    "tiny-granitemoe": tiny("granitemoe", 2, 0, shared_ff=96, keys=GRANITE, **EXPERTS),
    "tiny-granitehybrid": tiny(
        "granitehybrid", 2, 0, pattern="MA", state=(8, 32, 32, 1), shared_ff=96,
        keys=GRANITE | {"rope.scaling.finetuned": False}, **EXPERTS),
    "tiny-glm4moe": tiny(
        "glm4moe", 4, dense_layers=1, shared_ff=64, traits="qk_norm qkv_bias choice_bias mtp",
        keys=SCALED | GROUPS | {"rope.dimension_count": 16}, **EXPERTS),
    "tiny-minimax-m2": tiny(
        "minimax-m2", 2, 0, traits="row_norm choice_bias",
        keys=SIGMOID | {"rope.dimension_count": 16}, **EXPERTS),
    "tiny-phi3": tiny(
        "phi3", 2, traits="merged longrope",
        keys={"rope.dimension_count": 24, "rope.scaling.original_context_length": 32,
              "rope.scaling.attn_factor": 1.2, "attention.sliding_window": 0}),
    "tiny-smollm3": tiny("smollm3", 5),
    "tiny-qwen2moe": tiny("qwen2moe", 2, 0, shared_ff=96, traits="qkv_bias", **EXPERTS),
}
# fmt: on
FAMILIES |= synth_streams.PRESETS
PRESETS: dict[str, synth.Model] = {**synth.PRESETS, **FAMILIES}


def attention(m: Family) -> Iterator[Tensor]:
    q, kv = m.heads * m.head_dim, m.kv_heads * m.head_dim
    if m.has("merged"):
        yield matrix("attn_qkv", m.embd, q + 2 * kv, gain=1.4)
    else:
        yield matrix("attn_q", m.embd, 2 * q if m.arch == "qwen3next" else q, gain=synth.SHARPNESS)
        yield from (matrix("attn_k", m.embd, kv), matrix("attn_v", m.embd, kv))
    yield matrix("attn_output", q, m.embd)
    if m.has("qkv_bias"):
        yield from (bias("attn_q", q), bias("attn_k", kv), bias("attn_v", kv))
    if m.has("qk_norm") or m.has("row_norm"):
        yield norm("attn_q_norm", q if m.has("row_norm") else m.head_dim)
        yield norm("attn_k_norm", kv if m.has("row_norm") else m.head_dim, synth.SHARPNESS)
    if m.has("gate") or m.has("head_gate"):
        yield matrix("attn_gate", m.embd, q if m.has("gate") else m.heads)


def latent_attention(m: Family) -> Iterator[Tensor]:
    query_rank, rank, turning, value = m.mla
    q, still = m.heads * m.head_dim, m.head_dim - turning
    if query_rank:
        yield from (matrix("attn_q_a", m.embd, query_rank), norm("attn_q_a_norm", query_rank))
    yield matrix("attn_q_b" if query_rank else "attn_q", query_rank or m.embd, q, gain=1.5)
    yield from (matrix("attn_kv_a_mqa", m.embd, rank + turning), norm("attn_kv_a_norm", rank))
    if m.has("kv_b"):
        yield matrix("attn_kv_b", rank, m.heads * (still + value))
    else:
        yield matrix("attn_k_b", still, rank, m.heads, gain=(still / rank) ** 0.5)
        yield matrix("attn_v_b", rank, value, m.heads)
    yield matrix("attn_output", m.heads * value, m.embd)


def mamba(m: Family) -> Iterator[Tensor]:
    heads, width, size, groups = m.state
    inner = heads * width
    channels = inner + 2 * groups * size
    yield matrix("ssm_in", m.embd, inner + channels + heads)
    yield Tensor("ssm_conv1d.weight", (m.taps, channels), bounds=(-0.8, 0.8))
    yield bias("ssm_conv1d", channels)
    yield Tensor("ssm_dt.bias", (heads,), bounds=(-3.0, 0.0))
    yield Tensor("ssm_a", (1, heads), bounds=(-0.5, -0.02))
    yield Tensor("ssm_d", (1, heads), bounds=(0.5, 1.5))
    yield Tensor("ssm_norm.weight", (inner // groups, groups), bounds=(0.7, 1.3))
    yield matrix("ssm_out", inner, m.embd)


def delta_net(m: Family) -> Iterator[Tensor]:
    heads, width, _, key_heads = m.state
    inner, channels = heads * width, (heads + 2 * key_heads) * width
    if m.has("ssm_in"):
        yield matrix("ssm_in", m.embd, channels + inner)
    else:
        yield from (matrix("attn_qkv", m.embd, channels), matrix("attn_gate", m.embd, inner))
    yield Tensor("ssm_conv1d.weight", (m.taps, channels), bounds=(-0.8, 0.8))
    yield Tensor("ssm_dt.bias", (heads,), bounds=(-3.0, 0.0))
    yield Tensor("ssm_a", (heads,), bounds=(-0.5, -0.02))
    yield matrix("ssm_ba", m.embd, 2 * heads)
    yield norm("ssm_norm", width)
    yield matrix("ssm_out", inner, m.embd)


def short_convolution(m: Family) -> Iterator[Tensor]:
    yield matrix("shortconv.in_proj", m.embd, 3 * m.embd)
    yield Tensor("shortconv.conv.weight", (m.taps, m.embd), bounds=(-0.7, 0.7))
    yield matrix("shortconv.out_proj", m.embd, m.embd)


def mlp(m: Family, width: int, ff: int, suffix: str = "", *experts: int) -> Iterator[Tensor]:
    if m.is_nemotron or m.has("merged"):
        yield matrix(f"ffn_up{suffix}", width, 2 * ff if m.has("merged") else ff, *experts)
        yield matrix(f"ffn_down{suffix}", ff, width, *experts, gain=0.5)
    else:
        yield from gated_mlp(width, ff, suffix, *experts)
    if m.has("ffn_bias"):
        yield from (bias("ffn_up", ff), bias("ffn_down", width))


def feed_forward(m: Family, layer: int) -> Iterator[Tensor]:
    if not m.experts or layer < m.dense_layers:
        yield from mlp(m, m.embd, m.ff)
        return
    yield matrix("ffn_gate_inp", m.embd, m.experts)
    if m.has("choice_bias"):
        yield bias("exp_probs_b", m.experts, limit=0.15)
    yield from mlp(m, m.latent or m.embd, m.expert_ff, "_exps", m.experts)
    if m.latent:
        yield matrix("ffn_latent_down", m.embd, m.latent)
        yield matrix("ffn_latent_up", m.latent, m.embd)
    if m.shared_ff:
        yield from mlp(m, m.embd, m.shared_ff, "_shexp")
    if m.arch.startswith("qwen"):
        yield matrix("ffn_gate_inp_shexp", m.embd)


def block(m: Family, layer: int) -> Iterator[Tensor]:
    mixers = {"A": attention, "W": attention, "M": mamba, "C": short_convolution, "D": delta_net}
    mixers["L"] = latent_attention
    yield norm("attn_norm", m.embd)
    if m.kind(layer) == "F":
        yield from feed_forward(m, layer)
        return
    yield from mixers[m.kind(layer)](m)
    if m.is_nemotron:
        return
    if m.has("sandwich"):
        yield from (norm("post_attention_norm", m.embd, 0.35), norm("post_ffw_norm", m.embd))
    yield norm("post_attention_norm" if m.arch in ("glm4moe", "qwen3next") else "ffn_norm", m.embd)
    yield from feed_forward(m, layer)
    if m.has("mtp") and layer == m.layers - 1:
        yield matrix("nextn.eh_proj", 2 * m.embd, m.embd)
        yield from (norm("nextn.enorm", m.embd), norm("nextn.hnorm", m.embd))


@synth.tensors.register
def tensors(m: Family) -> Iterator[Tensor]:
    yield from synth.ends(m, "token_embd_norm" if m.arch.startswith("lfm2") else "output_norm")
    if m.arch == "lfm3":  # Global layers turn only half of the pairs.
        divisors = [1.0] * (m.head_dim // 4) + [1e30] * (m.head_dim // 4)
        yield Tensor("rope_freqs.weight", (len(divisors),), values=divisors)
    if m.has("longrope"):
        pairs: Any = m.keys["rope.dimension_count"]
        yield Tensor("rope_factors_long.weight", (pairs // 2,), bounds=(1.0, 8.0))
        yield Tensor("rope_factors_short.weight", (pairs // 2,), bounds=(1.0, 1.5))
    for layer in range(m.layers):
        yield from (replace(t, name=f"blk.{layer}.{t.name}") for t in block(m, layer))


def recurrent_keys(m: Family) -> Meta:
    if not m.state:
        return {"shortconv.l_cache": m.taps} if "C" in m.pattern else {}
    heads, width, size, key_heads = m.state
    return {
        "ssm.conv_kernel": m.taps,
        "ssm.inner_size": heads * width,
        "ssm.state_size": size,
        "ssm.group_count": key_heads,
        "ssm.time_step_rank": heads,
    }


def latent_keys(m: Family) -> Meta:
    """Early files give a head's widths where later ones describe the cache."""
    if not m.mla:
        return {}
    query_rank, rank, turning, value = m.mla
    sizes = {"q_lora_rank": query_rank, "kv_lora_rank": rank}
    if m.has("kv_b"):
        sizes |= {"value_length": value, "head_count_kv": m.heads}
    else:
        sizes |= {"key_length": rank + turning, "value_length": rank, "head_count_kv": 1}
        sizes |= {"key_length_mla": m.head_dim, "value_length_mla": value}
    return {"rope.dimension_count": turning} | {f"attention.{x}": n for x, n in sizes.items()}


def expert_keys(m: Family) -> Meta:
    sizes = {
        "expert_count": m.experts,
        "expert_used_count": m.experts_used,
        "expert_feed_forward_length": m.expert_ff,
        "expert_shared_count": int(m.shared_ff > 0),
        "expert_shared_feed_forward_length": m.shared_ff,
        "leading_dense_block_count": m.dense_layers,
        "moe_latent_size": m.latent,
    }
    return {key: size for key, size in sizes.items() if size}


@synth.hyperparameters.register
def hyperparameters(m: Family) -> Meta:
    kinds, ff = [m.kind(layer) for layer in range(m.layers)], m.ff or m.expert_ff
    meta: Meta = {
        "block_count": m.layers,
        "context_length": m.context,
        "embedding_length": m.embd,
        "feed_forward_length": [ff * (x == "F") for x in kinds] if m.is_nemotron else ff,
        "attention.head_count": m.heads,
        "attention.head_count_kv": m.kv_heads,
        "attention.key_length": m.head_dim,
        "attention.value_length": m.head_dim,
        "attention.layer_norm_rms_epsilon": m.eps,
        "rope.freq_base": m.rope_base,
    }
    if set(m.pattern) & set("MC"):
        meta["attention.head_count_kv"] = [m.kv_heads * (x in "AW") for x in kinds]
    if m.window:
        meta["attention.sliding_window"] = m.window
    if m.window and "A" in m.pattern:
        meta["attention.sliding_window_pattern"] = [x == "W" for x in kinds]
    if "D" in m.pattern:
        meta["full_attention_interval"] = len(m.pattern)
    if m.has("mtp"):
        meta["nextn_predict_layers"] = 1
    meta |= recurrent_keys(m) | latent_keys(m) | expert_keys(m) | m.keys
    return {f"{m.arch}.{key}": value for key, value in meta.items()}


if __name__ == "__main__":
    synth.main(PRESETS)
