"""The soak's small random models, and the ini files that serve them."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import synth_drafters
import synth_gguf as synth
import vision_gguf
from encoders import ENCODERS
from harness import Zinc
from scripting import FORMATS
from variants import Variant

CONTEXT = 2048
SMALL = {"embd": 32, "ff": 32, "heads": 1, "kv_heads": 1, "head_dim": 32}
# These have full attention and a block drafter, a window and EAGLE-3, and recurrent state and MTP.
WRITERS: dict[str, dict[str, Any]] = {
    "qwen3": {"layers": 1},
    "gemma3": {"layers": 2, "period": 2},
    "qwen35": {"layers": 2, "period": 2, "delta_heads": 1, "head_dim": 64},
}
SEER, EMBEDDER, RERANKER = "pixtral", "nomic", "xlm-roberta-reranker"
MODELS = [*WRITERS, SEER, EMBEDDER, RERANKER]


def write_model(path: Path, architecture: str, has_mtp: bool = False) -> Path:
    model = Variant.of(architecture, **SMALL | WRITERS[architecture])
    model.keys["tokenizer.chat_template"] = FORMATS["hermes"].template()
    if has_mtp:
        model.add_draft_layer()
    return model.write(path)


def write_drafters(folder: Path) -> dict[str, Path]:
    shape = synth.Model("qwen3", 1, 32, 32, 1, 1, 32)
    drafters = {
        "qwen3": synth_drafters.dflash(shape, [1]),
        "gemma3": synth_drafters.eagle3(replace(shape, arch="llama"), [1, 2], 480),
    }
    return {k: Variant(*v).write(folder / f"{k}-drafter.gguf") for k, v in drafters.items()}


def write_models(zinc: Zinc, folder: Path) -> tuple[Path, Path]:
    """Returns an ini file for all the models with their drafters, and one with no drafters."""
    sections = {}
    for name in WRITERS:
        path = write_model(folder / f"{name}.gguf", name, has_mtp=name == "qwen35")
        sections[name] = f"path = {path}\ncontext = {CONTEXT}\n"
    path = vision_gguf.write_model(zinc, SEER, folder / SEER)
    sections[SEER] = f"path = {path}\ncontext = {CONTEXT}\n"
    for name in (EMBEDDER, RERANKER):
        zinc("convert", ENCODERS / name, folder / f"{name}.gguf", "--type", "f32")
        sections[name] = f"path = {folder / name}.gguf\n"

    def write_ini(name: str) -> Path:
        (path := folder / name).write_text(
            "".join(f"[model.{k}]\n{v}" for k, v in sections.items())
        )
        return path

    plain = write_ini("plain.ini")
    for name, path in write_drafters(folder).items():
        sections[name] += f"speculation.draft = {path}\n"
    return write_ini("drafting.ini"), plain
