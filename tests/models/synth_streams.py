"""Presets whose tokens have several residual streams: Inkling 2 and Qwen3.8-Flash-Next."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

import synth_gguf as synth
from synth_gguf import Meta, Tensor, bias, gated_mlp, matrix, norm

TAPS, STREAMS, NGRAM = 4, 4, 3


# fmt: off
@dataclass(frozen=True)
class Inkling(synth.Model):
    """`period` is also the length of a block of attention residuals."""

    relative: int = 16            # the width of a query for the position bias
    extent: int = 1024            # of that bias in global layers
    log_floor: int = 8192
    clips: tuple[float, float] = (22.627, 8.0)
    situ: tuple[float, float] = (4.0, 25.0)
    loop: tuple[int, ...] = ()    # start, end, passes, the gates' rank


@dataclass(frozen=True)
class FlashNext(synth.Model):
    state: tuple[int, int, int] = (48, 128, 16)  # value heads, a head's width, key heads
    rank: int = 320
    indexer: tuple[int, int, int] = (4, 128, 2048)  # heads, their width, the budget
    ngram_heads: int = 8
    ngram_rows: int = 100003      # of a head; the real table has 200 times as many


MINI = Inkling("inkling2", 24, 2304, 0, 24, 8, 128, 201024, 262144, period=6, window=1024,
               experts=128, experts_used=8, expert_ff=1152, softcap=30.0)
TINY = Inkling("inkling2", 4, 128, 0, 4, 2, 32, eps=1e-2, period=2, window=24, experts=4,
               experts_used=2, expert_ff=64, softcap=3.0, relative=4, extent=40, log_floor=20,
               clips=(4.5, 2.0), situ=(1.5, 2.5))
PRESETS: dict[str, synth.Model] = {
    "inkling2-mini": MINI,
    "inkling2-mini-loop": replace(MINI, arch="inkling2_loop", loop=(6, 18, 3, 64)),
    # These are a quarter of its layers.
    "qwen3.8-flash-next-cut": FlashNext(
        "qwen4exp", 12, 2560, 0, 24, 2, 256, 248320, 262144, rope_base=1e7, period=4,
        experts=512, experts_used=10, expert_ff=640),
    "tiny-inkling2": TINY,
    "tiny-inkling2_loop": replace(TINY, arch="inkling2_loop", layers=6, loop=(2, 6, 2, 32)),
    "tiny-qwen4exp": FlashNext(
        "qwen4exp", 3, 128, 0, 4, 2, 32, rope_base=1e3, period=3, experts=4,
        experts_used=2, expert_ff=64, state=(6, 32, 2), rank=32, indexer=(8, 32, 24),
        ngram_heads=2, ngram_rows=211),
}
# fmt: on


def spread(name: str, *shape: int, limit: float) -> Tensor:
    return Tensor(f"{name}.weight", shape, bounds=(-limit, limit))


def in_layers(m: synth.Model, blocks: list[list[Tensor]]) -> Iterator[Tensor]:
    for layer in range(m.layers):
        yield from (replace(t, name=f"blk.{layer}.{t.name}") for t in blocks[layer])


def shared_keys(m: synth.Model) -> Meta:
    return {
        "block_count": m.layers,
        "context_length": m.context,
        "embedding_length": m.embd,
        "attention.head_count": m.heads,
        "attention.head_count_kv": m.kv_heads,
        "attention.key_length": m.head_dim,
        "attention.value_length": m.head_dim,
        "attention.layer_norm_rms_epsilon": m.eps,
        "expert_count": m.experts,
        "expert_used_count": m.experts_used,
        "expert_feed_forward_length": m.expert_ff,
    }


# --------------------------------------------------------------------------------------
# Inkling 2
# --------------------------------------------------------------------------------------


def inkling_attention(m: Inkling, layer: int) -> Iterator[Tensor]:
    q, kv, is_global = m.heads * m.head_dim, m.kv_heads * m.head_dim, m.is_full(layer)
    if layer:
        yield spread("attn_res_query", m.embd, *[3] * is_global, limit=1.0)
    for name in ("attn_q_inp", "attn_k_inp", "attn_v_inp") if is_global else ("attn",):
        yield norm(f"{name}_norm", m.embd)
    sizes = {"q": q, "gate": q, "k": kv, "v": kv, "rel": m.heads * m.relative, "sink_proj": m.heads}
    if is_global:
        sizes |= {"k_conv_proj": m.kv_heads * TAPS, "v_conv_proj": m.kv_heads * TAPS}
    yield from (matrix(f"attn_{name}", m.embd, size) for name, size in sizes.items())
    yield from (spread(f"attn_{name}_conv", TAPS, kv, limit=0.8) for name in "kv")
    yield Tensor("attn_q_clip.weight", (m.head_dim, m.heads), bounds=(0.5, 1.5))
    yield Tensor("attn_rel_clip.weight", (m.relative, m.heads), bounds=(0.5, 1.5))
    yield spread("attn_rel_bias", m.relative, m.extent if is_global else m.window, limit=0.6)
    yield from (matrix("attn_output", q, m.embd), spread("attn_post_conv", TAPS, m.embd, limit=0.8))


def inkling_block(m: Inkling, layer: int) -> Iterator[Tensor]:
    yield from inkling_attention(m, layer)
    yield from (spread("ffn_res_query", m.embd, limit=1.0), norm("ffn_norm", m.embd))
    yield from (
        matrix("ffn_gate_inp", m.embd, m.experts),
        bias("exp_probs_b", m.experts, limit=0.15),
    )
    yield matrix("ffn_gate_up_exps", m.embd, 2 * m.expert_ff, m.experts)
    yield matrix("ffn_down_exps", m.expert_ff, m.embd, m.experts, gain=0.15)
    yield spread("ffn_post_conv", TAPS, m.embd, limit=0.8)
    if m.loop and m.loop[0] <= layer < m.loop[1]:
        yield spread("loop_msg_query", m.embd, 4, limit=1.0)
        for use in ("q", "k", "v", "ffn"):
            yield matrix(f"loop_{use}_ctrl_down", 2 * m.embd, m.loop[3])
            for gate in ("forget", "gain"):
                yield matrix(f"loop_{use}_ctrl_{gate}", m.loop[3], m.embd, gain=0.5)


@synth.tensors.register
def inkling_tensors(m: Inkling) -> Iterator[Tensor]:
    yield from synth.ends(m)
    yield from (norm("token_embd_norm", m.embd), spread("output_res_query", m.embd, limit=1.0))
    yield from in_layers(m, [list(inkling_block(m, layer)) for layer in range(m.layers)])


@synth.hyperparameters.register
def inkling_keys(m: Inkling) -> Meta:
    meta: Meta = {
        "vocab_size": m.vocab,
        "vocab_size_unpadded": m.vocab,
        "rope.dimension_count": 0,
        "expert_gating_func": 2,
        "expert_weights_scale": 8.0,
        "attention.sliding_window": m.window,
        "attention.sliding_window_pattern": [not m.is_full(i) for i in range(m.layers)],
        "attention.relative_length": m.relative,
        "attention.relative_extent": m.extent,
        "attention.qk_clip": m.clips[0],
        "attention.relative_clip": m.clips[1],
        "attention.log_scale_floor": m.log_floor,
        "attention.log_scale_alpha": 0.1,
        "shortconv.l_cache": TAPS,
        "attn_res.block_size": m.period,
        "activation.situ_beta": m.situ[0],
        "activation.situ_linear_beta": m.situ[1],
        "final_logit_softcapping": m.softcap,
    }
    meta |= zip(("loop.start", "loop.end", "loop.count", "loop.gate_rank"), m.loop, strict=False)
    if m.loop:
        meta["loop.end"] = min(m.loop[1], m.layers)
    return {f"{m.arch}.{key}": value for key, value in (shared_keys(m) | meta).items()}


# --------------------------------------------------------------------------------------
# Qwen3.8-Flash-Next
# --------------------------------------------------------------------------------------


def sparse_attention(m: FlashNext) -> Iterator[Tensor]:
    q, kv, (heads, width, _) = m.heads * m.head_dim, m.kv_heads * m.head_dim, m.indexer
    sizes = {"attn_q": 2 * q, "attn_k": kv, "attn_v": kv}
    sizes |= {"indexer.q_proj": heads * width, "indexer.k_proj": width}
    yield from (matrix(name, m.embd, size) for name, size in sizes.items())
    yield from (norm("attn_q_norm", m.head_dim), norm("attn_k_norm", m.head_dim))
    yield from (norm("indexer.q_norm", width), norm("indexer.k_norm", width))
    yield matrix("attn_output", q, m.embd)


def merged_delta_net(m: FlashNext) -> Iterator[Tensor]:
    heads, width, key_heads = m.state
    inner, channels = heads * width, (heads + 2 * key_heads) * width
    yield matrix("attn_qkv_gate", m.embd, channels + inner)
    yield from (matrix("ssm_beta_alpha", m.embd, 2 * heads), matrix("ssm_out", inner, m.embd))
    yield from (spread("ssm_conv1d", TAPS, channels, limit=0.8), norm("ssm_norm", width))
    yield Tensor("ssm_dt.bias", (heads,), bounds=(-3.0, 0.0))
    yield Tensor("ssm_a", (heads,), bounds=(-0.5, -0.02))


def flash_next_block(m: FlashNext, layer: int) -> Iterator[Tensor]:
    streams = STREAMS * m.embd
    for part in ("hc_attn", "hc_ffn"):
        yield from (norm(f"{part}_norm", streams), matrix(f"{part}_up", m.rank, streams, gain=4.0))
        yield matrix(f"{part}_down_inject", streams, m.rank + STREAMS, gain=2.0)
    if layer == 1:
        yield from (matrix("ple_key", m.embd, streams), matrix("ple_value", m.embd, m.embd))
        yield from (norm(f"ple_norm_{name}", streams) for name in ("key", "query", "conv"))
        yield spread("ple_conv1d", TAPS, streams, limit=0.8)
    yield from sparse_attention(m) if m.is_full(layer) else merged_delta_net(m)
    yield from (matrix("ffn_gate_inp", m.embd, m.experts), matrix("ffn_gate_inp_shexp", m.embd))
    yield from gated_mlp(m.embd, m.expert_ff, "_exps", m.experts)
    yield from gated_mlp(m.embd, m.expert_ff, "_shexp")


def ngram_sizes(m: FlashNext) -> list[int]:
    return [m.ngram_rows + 2 * head for head in range((NGRAM - 1) * m.ngram_heads)]


@synth.tensors.register
def flash_next_tensors(m: FlashNext) -> Iterator[Tensor]:
    streams, sizes = STREAMS * m.embd, ngram_sizes(m)
    yield from (t for t in synth.ends(m) if t.std)
    yield from (norm("output_hc_norm", streams), matrix("output_hc_down", streams, m.rank))
    yield matrix("output_hc_up", m.rank, streams, gain=4.0)
    yield matrix("per_layer_token_embd", m.embd // len(sizes), sum(sizes), gain=4.0)
    yield from in_layers(m, [list(flash_next_block(m, layer)) for layer in range(m.layers)])


@synth.hyperparameters.register
def flash_next_keys(m: FlashNext) -> Meta:
    sizes, (heads, width, key_heads), pairs = ngram_sizes(m), m.state, m.head_dim // 8
    meta: Meta = {
        "expert_shared_feed_forward_length": m.expert_ff,
        "rope.freq_base": m.rope_base,
        "rope.dimension_count": 2 * pairs,
        "rope.dimension_sections": [(pairs + 2 - axis) // 3 for axis in range(3)] + [0],
        "full_attention_interval": m.period,
        "ssm.conv_kernel": TAPS,
        "ssm.state_size": width,
        "ssm.group_count": key_heads,
        "ssm.time_step_rank": heads,
        "ssm.inner_size": heads * width,
        "hyper_connection.count": STREAMS,
        "hyper_connection.low_rank": m.rank,
        "attention.indexer.head_count": m.indexer[0],
        "attention.indexer.key_length": m.indexer[1],
        "attention.indexer.top_k": m.indexer[2],
        "attention.compress_ratios": [4 * m.is_full(layer) for layer in range(m.layers)],
        "embedding_length_per_layer_input": m.embd // len(sizes),
        "ple.layers": [1],
        "ple.ngram_size": NGRAM,
        "ple.heads_per_ngram": m.ngram_heads,
        "ple.conv_kernel": TAPS,
        "ple.eos_token_id": 5,
        "ple.layer_multipliers": [np.uint64(23703573157769 - 2000000002 * i) for i in range(NGRAM)],
        "ple.head_vocab_sizes": [*np.array(sizes, np.uint64)],
        "ple.head_offsets": [*np.cumsum([0, *sizes[:-1]], dtype=np.uint64)],
    }
    return {f"{m.arch}.{key}": value for key, value in (shared_keys(m) | meta).items()}
