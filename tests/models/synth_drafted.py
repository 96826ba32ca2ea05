#!/usr/bin/env python3
"""Write a full-size random model or drafter in Q4_K_M, for timing with `zinc bench --accept`."""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import synth_drafters
import synth_gguf as synth
from synth_gguf import Model
from variants import Variant

COMMON_TOKENS = 65536
DENSE = synth.PRESETS["qwen3.8-27b"]
# Its heads are not known, and are chosen to give the published 1.9 billion weights.
DFLASH2 = Model("qwen3", 5, 5120, 17408, 32, 8, 128, DENSE.vocab, DENSE.context, pre=DENSE.pre)
SHAPES = {
    "qwen3.8-27b": DENSE,
    "dflash2-qwen3.8-27b": replace(DFLASH2, window=2048, period=DFLASH2.layers + 1),
    "qwen3.6-35b-a3b-mtp": synth.PRESETS["qwen3.6-35b-a3b"],
}


@dataclass
class Head(synth.Tensor):
    """As in English text, nearly all likely tokens have low ids: the later rows are damped."""

    def chunks(self, seed: int) -> Iterator[np.ndarray]:
        width, vocabulary = self.shape
        common = min(COMMON_TOKENS, vocabulary)
        yield from synth.Tensor.chunks(replace(self, shape=(width, common)), seed)
        if common < vocabulary:
            rest = replace(self, shape=(width, vocabulary - common), std=self.std / 4, logits=False)
            yield from synth.Tensor.chunks(rest, seed)


def shrunk(m: Model) -> Model:
    m = replace(m, layers=2, embd=512, ff=m.ff and 256, heads=4, kv_heads=2, vocab=512)
    m = replace(m, experts=min(m.experts, 16), expert_ff=min(m.expert_ff, 256))
    return replace(m, delta_heads=1, period=2) if m.delta_heads else m


def preset(name: str, small: bool = False) -> Variant:
    """A small one has the same parts, and suits a CPU."""
    shape = shrunk(SHAPES[name]) if small else SHAPES[name]
    if name.startswith("dflash2-"):
        target_layers = [1] if small else [2, 17, 32, 47, 62]
        made = Variant(*synth_drafters.dflash2(shape, target_layers, rank=256))
    else:
        made = Variant.of_model(shape)
    if name.endswith("-mtp"):
        made.add_draft_layer()
    synth.assign_types(shape, made.tensors, "q4_k_m")
    made.tensors = [Head(**vars(t)) if t.logits else t for t in made.tensors]
    return made


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset", choices=SHAPES)
    parser.add_argument("out", type=Path, metavar="OUT.gguf")
    args = parser.parse_args()
    preset(args.preset).write(args.out)
