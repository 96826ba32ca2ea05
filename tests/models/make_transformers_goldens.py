#!/usr/bin/env python3
"""Save small random models with Transformers, each beside Transformers' own logits.

The tests need only the result, in golden/transformers. This needs torch and transformers.
"""

import importlib
from pathlib import Path
from typing import Any

GOLDEN = Path(__file__).parent / "golden/transformers"
SIZES: dict[str, Any] = {
    "vocab_size": 260,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
}
SCALED = {"rope_theta": 500.0, "factor": 4.0, "original_max_position_embeddings": 64}
LLAMA3 = SCALED | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
# There are more value heads than key heads, or their reordering would go unchecked.
HYBRID: dict[str, Any] = SIZES | {
    "head_dim": 16,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "rope_parameters": {
        "rope_theta": 500.0,
        "partial_rotary_factor": 0.5,
        "mrope_section": [2, 1, 1],
    },
}
VISION = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1, "patch_size": 2}
VISION |= {"out_hidden_size": 32, "num_position_embeddings": 4}
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "llama": ("LlamaForCausalLM", SIZES | {"rope_parameters": LLAMA3}),
    "qwen2": ("Qwen2ForCausalLM", SIZES | {"rope_parameters": SCALED | {"rope_type": "yarn"}}),
    "qwen3": ("Qwen3ForCausalLM", SIZES | {"head_dim": 16, "tie_word_embeddings": True}),
    "qwen35": ("Qwen3_5ForCausalLM", HYBRID),
    "qwen35-vision": (
        "Qwen3_5ForConditionalGeneration",
        {"text_config": HYBRID, "vision_config": VISION, "tie_word_embeddings": True},
    ),
    "mistral": ("MistralForCausalLM", SIZES | {"sliding_window": 16}),
}


def main() -> None:
    torch, transformers = map(importlib.import_module, ["torch", "transformers"])
    torch.set_grad_enabled(False)
    torch.manual_seed(1)
    ids = torch.randint(SIZES["vocab_size"], (1, 72))  # more than one chunk of the delta rule
    GOLDEN.mkdir(exist_ok=True)
    (GOLDEN / "tokens.txt").write_text(" ".join(map(str, ids[0].tolist())) + "\n")
    for name, (class_name, options) in MODELS.items():
        model_class = getattr(transformers, class_name)
        model = model_class(model_class.config_class(**options))
        for key, weight in model.named_parameters():
            if weight.ndim > 1:
                weight.normal_(std=weight.shape[-1] ** -0.5)
            elif key.endswith(("A_log", "dt_bias")):
                weight.uniform_(-2, 0)
            else:  # norms start at 0 or 1, and biases at 0
                weight.add_(0.3 * torch.randn_like(weight))
        folder = GOLDEN / name
        model.to(torch.bfloat16).save_pretrained(folder)
        (folder / "generation_config.json").unlink(missing_ok=True)
        saved = model_class.from_pretrained(folder, dtype=torch.float32)
        saved(ids).logits.numpy().astype("<f4").tofile(folder / "logits.f32")


if __name__ == "__main__":
    main()
