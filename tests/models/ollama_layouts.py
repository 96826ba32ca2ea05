"""Small models as they are published, and in the layouts of Ollama's own converter."""

import copy
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

import synth_gguf as synth
from variants import Variant


@dataclass
class Renamed(synth.Tensor):
    """Has the weights of another tensor, which are drawn by its name."""

    original: synth.Tensor | None = None

    def chunks(self, seed: int) -> Iterator[np.ndarray]:
        assert self.original
        return self.original.chunks(seed)


def rename(model: Variant, old: str, new: str) -> None:
    for i, t in enumerate(model.tensors):
        if re.search(old, t.name):
            model.tensors[i] = Renamed(re.sub(old, new, t.name), t.shape, kind=t.kind, original=t)


def qwen35(model: Any) -> None:
    name = model.keys["general.architecture"]
    model.keys[f"{name}.attention.head_count_kv"] = [0, 0, 0, 2]
    model.keys[f"{name}.rope.dimension_sections"] = [11, 11, 10]
    model.keys |= {f"{name}.ssm.v_head_reordered": True, f"{name}.rope.mrope_interleaved": True}
    rename(model, r"ssm_dt\.bias", "ssm_dt")
    model.tensors.append(synth.matrix("mtp.fc", 256, 128))


def gemma3(model: Any) -> None:
    for key in ("attention.layer_norm_rms_epsilon", "rope.scaling.type", "rope.scaling.factor"):
        del model.keys[f"gemma3.{key}"]
    del model.keys["gemma3.rope.freq_base"], model.keys["tokenizer.chat_template"]
    model.keys["gemma3.mm.tokens_per_image"] = 256
    model.keys["tokenizer.ggml.tokens"].append("<image_soft_token>")
    model.keys["tokenizer.ggml.token_type"].append(3)


def gemma3_1b(model: Any) -> None:
    model.keys["gemma3.rope.global.freq_base"] = model.keys.pop("gemma3.rope.freq_base")
    model.keys["gemma3.rope.local.freq_base"] = model.keys.pop("gemma3.rope.freq_base_swa")


def gemma4(model: Any) -> None:
    rename(model, r"ffn_down_exps\.scale", "ffn_gate_inp.per_expert_scale")


def gptoss(model: Any) -> None:
    model.keys = {key.replace("gpt-oss.", "gptoss."): value for key, value in model.keys.items()}
    model.keys |= {"general.architecture": "gptoss", "tokenizer.ggml.pre": "default"}
    del model.keys["gptoss.rope.scaling.type"], model.keys["gptoss.expert_feed_forward_length"]
    rename(model, "attn_output", "attn_out")
    rename(model, "post_attention_norm", "ffn_norm")
    rename(model, r"attn_sinks\.weight", "attn_sinks")


def qwen3next(model: Any) -> None:
    model.keys["qwen3next.attention.head_count_kv"] = [0, 2]
    rename(model, r"ssm_dt\.bias", "ssm_dt")


def mistral3(model: Any) -> None:
    names = {"scaling.yarn_beta": "scaling.beta", "yarn_log_multiplier": "mscale_all_dim"}
    names["attention.temperature_scale"] = "rope.scaling_beta"
    for old, new in names.items():
        model.keys = {key.replace(old, new): value for key, value in model.keys.items()}
    model.keys |= {"mistral3.rope.scaling.mscale": 1.0, "tokenizer.ggml.pre": "default"}


def mistral3_unscaled(model: Any) -> None:
    unused = {"type": "", "factor": 0.0, "beta_fast": 0.0, "beta_slow": 0.0}
    model.keys |= {f"mistral3.rope.scaling.{key}": value for key, value in unused.items()}
    del model.keys["tokenizer.ggml.pre"]


def small_gemma3() -> Variant:
    model = Variant.of("gemma3", 6, rope_base=5e4)
    del model.keys["gemma3.rope.scaling.type"], model.keys["gemma3.rope.scaling.factor"]
    model.keys["gemma3.rope.freq_base_swa"] = 300.0
    return model


LAYOUTS: dict[str, tuple[Callable[[], Variant], Callable[[Variant], None]]] = {
    "qwen35": (lambda: Variant.of("qwen35", 4, head_dim=64), qwen35),
    "qwen35moe": (lambda: Variant.of("qwen35moe", 4, head_dim=64), qwen35),
    "gemma3": (lambda: Variant.of("gemma3", 6, context=131072), gemma3),
    "gemma3-1b": (small_gemma3, gemma3_1b),
    "gemma4": (lambda: Variant.of("gemma4moe", 3), gemma4),
    "gptoss": (lambda: Variant.of("gptoss", 2), gptoss),
    "qwen3next": (lambda: Variant.of_family("qwen3next"), qwen3next),
    "mistral3": (lambda: Variant.of_family("mistral3", pre="tekken"), mistral3),
    "mistral3-unscaled": (
        lambda: Variant.of_family("mistral3", pre="tekken", keys={}),
        mistral3_unscaled,
    ),
}


def both_layouts(name: str) -> tuple[Variant, Variant]:
    make, convert = LAYOUTS[name]
    published = make()
    own = copy.deepcopy(published)
    convert(own)
    for encoder in ("v.blk.0.attn_q", "a.conv", "mm.0", "model.vision_tower.norm"):
        own.tensors.append(synth.matrix(encoder, 32, 32))
    return published, own
