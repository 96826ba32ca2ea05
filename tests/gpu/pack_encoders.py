"""What `./dev gpu --encoders` packs in place of SmolLM2: a trained encoder, made small enough."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from encoders import expected, source_folder
from harness import BUILD
from hf_folder import read_safetensors, write_safetensors

TRAINED = "minilm"  # the cross-encoder does not fit beside it


def shrink(name: str, out: Path) -> None:
    """Zeroes the embeddings of tokens that no golden has, and rounds as conversion to F16 does."""
    used = [token for case in expected(name)["cases"] for token in case["ids"]]
    tensors = read_safetensors(source_folder(name) / "model.safetensors")
    for key, values in tensors.items():
        if key.endswith("word_embeddings.weight"):
            tensors[key] = np.zeros_like(values)
            tensors[key][used] = values[used]
    exact = [key for key, values in tensors.items() if values.ndim < 2 or len(values) < 3]
    shutil.copytree(source_folder(name), out, dirs_exist_ok=True)
    write_safetensors(out / "model.safetensors", tensors, "F16", exact)


def trained_files(scratch: Path) -> Iterator[tuple[str, Path]]:
    """They go where the tests would download them to."""
    shrink(TRAINED, folder := scratch / TRAINED)
    place = "build" / source_folder(TRAINED).relative_to(BUILD)
    for path in filter(Path.is_file, folder.rglob("*")):
        yield str(place / path.relative_to(folder)), path
