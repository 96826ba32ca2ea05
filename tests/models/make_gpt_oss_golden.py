#!/usr/bin/env python3
"""Write Transformers' logits for tiny-gptoss, whose YaRN ramp llama.cpp rounds and OpenAI does not.

usage: make_gpt_oss_golden.py tiny-gptoss.f32.gguf

The tests need only the result, golden/tiny-gptoss.f32.logits. This needs torch and transformers.
"""

import importlib
import sys
from pathlib import Path
from typing import Any

import numpy as np

from reference_gguf import read_gguf

GOLDEN = Path(__file__).parent / "golden"
SIZES = {
    "num_hidden_layers": "block_count",
    "hidden_size": "embedding_length",
    "intermediate_size": "expert_feed_forward_length",
    "head_dim": "attention.key_length",
    "num_attention_heads": "attention.head_count",
    "num_key_value_heads": "attention.head_count_kv",
    "num_local_experts": "expert_count",
    "num_experts_per_tok": "expert_used_count",
    "sliding_window": "attention.sliding_window",
    "max_position_embeddings": "context_length",
    "rms_norm_eps": "attention.layer_norm_rms_epsilon",
}
LINEARS = {f"self_attn.{x}_proj": f"attn_{x}" for x in "qkv"}
LINEARS |= {"self_attn.o_proj": "attn_output", "mlp.router": "ffn_gate_inp"}


def layer_weights(values: dict[str, Any], prefix: str) -> dict[str, Any]:
    def interleaved(part: str) -> Any:
        gate, up = (values[f"{prefix}ffn_{x}_exps.{part}"] for x in ("gate", "up"))
        return np.stack([gate, up], axis=2).reshape(len(gate), -1, *gate.shape[2:])

    return {
        f"{theirs}.{part}": values[f"{prefix}{ours}.{part}"]
        for theirs, ours in LINEARS.items()
        for part in ("weight", "bias")
    } | {
        "input_layernorm.weight": values[f"{prefix}attn_norm.weight"],
        "post_attention_layernorm.weight": values[f"{prefix}post_attention_norm.weight"],
        "self_attn.sinks": values[f"{prefix}attn_sinks.weight"],
        "mlp.experts.gate_up_proj": interleaved("weight").swapaxes(1, 2),
        "mlp.experts.gate_up_proj_bias": interleaved("bias"),
        "mlp.experts.down_proj": values[f"{prefix}ffn_down_exps.weight"].swapaxes(1, 2),
        "mlp.experts.down_proj_bias": values[f"{prefix}ffn_down_exps.bias"],
    }


def main() -> None:
    torch, transformers = map(importlib.import_module, ["torch", "transformers"])
    torch.set_grad_enabled(False)
    keys, tensors = read_gguf(Path(sys.argv[1]))
    values = {name: tensor.values() for name, tensor in tensors.items()}
    # Everything else about the rope, such as its ramp, is the publisher's default.
    rope = transformers.GptOssConfig().rope_parameters | {
        "rope_theta": keys["gpt-oss.rope.freq_base"],
        "factor": keys["gpt-oss.rope.scaling.factor"],
        "original_max_position_embeddings": keys["gpt-oss.rope.scaling.original_context_length"],
    }
    config = transformers.GptOssConfig(
        vocab_size=len(values["token_embd.weight"]),
        rope_parameters=rope,
        attn_implementation="eager",
        **{theirs: keys[f"gpt-oss.{ours}"] for theirs, ours in SIZES.items()},
    )
    weights = {
        "model.embed_tokens.weight": values["token_embd.weight"],
        "model.norm.weight": values["output_norm.weight"],
        "lm_head.weight": values["output.weight"],
    }
    for i in range(config.num_hidden_layers):
        layer = layer_weights(values, f"blk.{i}.")
        weights |= {f"model.layers.{i}.{name}": x for name, x in layer.items()}
    model = transformers.GptOssForCausalLM(config).float().eval()
    model.load_state_dict({name: torch.tensor(x).float() for name, x in weights.items()})
    ids = torch.tensor([[int(x) for x in (GOLDEN / "tokens-gptoss.txt").read_text().split()]])
    model(ids).logits.numpy().astype("<f4").tofile(GOLDEN / "tiny-gptoss.f32.logits")


if __name__ == "__main__":
    main()
