"""Small models, each with a trained drafter of random weights, and a check of its drafts."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import reference_drafters as reference
import synth_drafters as drafters
import synth_gguf as synth
from harness import Zinc, run_sched_tool
from reference_gguf import read_gguf
from reference_layers import Scope
from variants import Variant, worst_row

Pair = tuple[Variant, Variant | None]  # None for the model's own MTP layer
QWEN3 = synth.Model("qwen3", 2, 128, 96, 4, 2, 32)
LLAMA = synth.Model("llama", 1, 128, 96, 4, 2, 32, rope_base=1e4)
WINDOWED = replace(QWEN3, period=2, window=20)


def hybrid(architecture: str = "qwen35") -> Variant:
    return Variant.of(architecture, layers=2, period=2, head_dim=64)


def own_mtp(architecture: str, own_ends: bool) -> Pair:
    target = hybrid(architecture)
    target.add_draft_layer(own_ends)
    return target, None


def mtp_file() -> Pair:
    drafter, _ = own_mtp("qwen35", False)
    drafter.tensors = [t for t in drafter.tensors if not t.name.startswith(("blk.0", "blk.1"))]
    return hybrid(), drafter


def assistant() -> Pair:
    target = Variant.of("gemma4", layers=4, period=2)
    assert target.shape
    return target, Variant(*drafters.assistant(target.shape, 64))


def changed(drafter: drafters.Drafter, *tensors: synth.Tensor, **keys: Any) -> Variant:
    architecture = drafter[0]["general.architecture"]
    more = {f"{architecture}.{name.replace('__', '.')}": value for name, value in keys.items()}
    return Variant(drafter[0] | more, [*drafter[1], *tensors])


PAIRS: dict[str, Callable[[], Pair]] = {
    "mtp": lambda: own_mtp("qwen35", False),
    "mtp-moe": lambda: own_mtp("qwen35moe", True),
    "mtp-file": mtp_file,
    "assistant": assistant,
    "dflash": lambda: (Variant.of("qwen3", 3), changed(drafters.dflash(WINDOWED, [1, 2]))),
    "dflash-causal": lambda: (
        Variant.of("gemma3", 2, period=2),
        changed(
            drafters.dflash(WINDOWED, [1]),
            synth.bias("blk.0.attn_k", 64),
            attention__causal=True,
            embedding_scale=2.0,
            logit_scale=0.5,
            final_logit_softcapping=2.0,
        ),
    ),
    "dflash2": lambda: (hybrid(), changed(drafters.dflash2(WINDOWED, [1, 2], 32))),
    "dflash2-dense": lambda: (
        Variant.of("qwen3", 2),
        changed(drafters.dflash2(QWEN3, [1], 32), selector_top_k=8),
    ),
    "dspark": lambda: (Variant.of("qwen3", 3), changed(drafters.dspark(QWEN3, [1, 2], 32, 512))),
    "dspark-small-head": lambda: (
        Variant.of("gemma3", 2, period=2),
        changed(drafters.dspark(QWEN3, [1], 32, 480), sample_from_anchor=False),
    ),
    "eagle3": lambda: (Variant.of("llama", 4), changed(drafters.eagle3(LLAMA, [1, 2, 3], 480))),
    "eagle3-normed": lambda: (
        Variant.of("gemma3", 3, period=2),
        changed(
            drafters.eagle3(LLAMA, [1, 2, 3], 480),
            synth.norm("enc.output_norm", 3 * 128),
            synth.matrix("token_embd", 128, 512),
            norm_before_fc=True,
            norm_before_residual=True,
        ),
    ),
}


# The first tokens of a short head, which also decide the prompts. With 240 the assistant's first
# round is ill-conditioned: an f16 cache alone moves it ten times as far as the others.
SHORT_HEADED = {"mtp-moe": 240, "assistant": 232, "dflash-causal": 240, "dflash2-dense": 240}


def write_pair(folder: Path, name: str) -> tuple[Path, Path]:
    target, drafter = PAIRS[name]()
    model = target.write(folder / "model.gguf")
    return model, drafter.write(folder / "drafter.gguf") if drafter else model


def rounds_of(printed: str) -> Iterator[tuple[int, list[int], list[Any], int]]:
    """Each round's slot, the tokens before it, its drafts, and the token that was then drawn."""
    tokens: list[list[int]] = [[], []]
    pending: list[list[Any]] = [[], []]
    for line in map(json.loads, printed.splitlines()[:-1]):
        own, drafts = tokens[line["slot"]], pending[line["slot"]]
        if "draft" in line:
            assert line["position"] == len(own) - 1 + len(drafts)
            drafts.append(line)
            continue
        if drafts:
            yield line["slot"], [*own], [*drafts], line["token"]
            drafts.clear()
        own.append(line["token"])


def worst_draft(
    zinc: Zinc, tmp_path: Path, backend: str, name: str, *settings: object, short_head: int = 0
) -> float:
    """The worst error of a draft's logits, for two sequences that run together. With a short head
    of so many first tokens, they start with that, until the answers have too many others."""
    model, drafter_path = write_pair(tmp_path, name)
    if drafter_path != model:
        settings += ("speculation.draft", drafter_path)
    settings += ("speculation.draft_vocabulary", short_head)
    out = tmp_path / "logits.f32"
    printed = run_sched_tool(zinc, "drafts", model, backend, out, *settings)
    target, drafter = (Scope(*read_gguf(path)) for path in (model, drafter_path))
    tokens_of = reference.head_tokens(target, drafter)
    whole = np.arange(len(tokens_of))
    short = whole[(whole < short_head) | (whole >= len(whole) - short_head // 4)]
    logits = np.fromfile(out, "<f4")
    selects = drafter.has("selector_hidden.weight")
    errors, widths, n_accepted = [], [], 0
    for slot, tokens, lines, drawn in rounds_of(printed):
        drafts = [line["draft"] for line in lines]
        own = np.array([logits[line["first"] :][: line["count"]] for line in lines])
        columns = short if own.shape[1] == len(short) else whole
        want = reference.draft_logits(target, drafter, tokens, drafts)[:, columns]
        errors.append(worst_row(own, want))
        widths += [len(columns)] * len(drafts)
        n_accepted += drafts[0] == drawn
        if slot == 0:  # It is greedy.
            if selects:
                own = reference.draft_scores(target, drafter, tokens, drafts, columns)
            assert drafts == tokens_of[columns[own.argmax(axis=1)]].tolist()
    assert len(widths) > 15 and (n_accepted > 0 or selects)
    assert widths[0] == len(short if short_head else whole)
    return float(np.max(errors))
