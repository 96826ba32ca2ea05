"""Small models that differ from a preset in their keys, tensors or files."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

import reference_forward as reference
import synth_families
import synth_gguf as synth


@dataclass
class Variant:
    """Edit `keys` and `tensors`, then write it."""

    FAMILIES: ClassVar = [x.removeprefix("tiny-") for x in synth_families.FAMILIES if "tiny-" in x]

    keys: synth.Meta = field(default_factory=dict)
    tensors: list[synth.Tensor] = field(default_factory=list)
    shape: synth.Model | None = None

    @classmethod
    def of(cls, architecture: str, layers: int = 1, **sizes: Any) -> "Variant":
        preset = synth.PRESETS[f"tiny-{architecture}"]
        model = replace(preset, layers=layers, embd=128, ff=preset.ff and 96)
        return cls.of_model(replace(replace(model, heads=4, kv_heads=2, head_dim=32), **sizes))

    @classmethod
    def of_family(cls, name: str, **sizes: Any) -> "Variant":
        return cls.of_model(replace(synth_families.FAMILIES[f"tiny-{name}"], **sizes))

    @classmethod
    def of_model(cls, model: synth.Model) -> "Variant":
        keys: synth.Meta = {"general.architecture": model.arch}
        keys |= synth.hyperparameters(model) | synth.tokenizer(model)
        return cls(keys, list(synth.tensors(model)), model)

    def tensor(self, name: str) -> synth.Tensor:
        return next(t for t in self.tensors if t.name == name)

    def remove(self, *names: str) -> None:
        for name in names:
            self.tensors.remove(self.tensor(name))

    def merge(self, name: str, *parts: str) -> None:
        """Replace f32 matrices by one that has their rows in that order."""
        matrices = [self.tensor(f"{part}.weight") for part in parts]
        data = b"".join(chunk.tobytes() for t in matrices for chunk in t.chunks(seed=1))
        shape = matrices[0].shape[0], sum(t.shape[1] for t in matrices)
        self.remove(*(t.name for t in matrices))
        values = np.frombuffer(data, "<f4").tolist()
        self.tensors.append(synth.Tensor(f"{name}.weight", shape, values=values))

    def add_draft_layer(self, own_ends: bool = False) -> None:
        """A multi-token-prediction layer shaped like the last, which must have attention."""
        architecture = self.keys["general.architecture"]
        count: Any = self.keys[f"{architecture}.block_count"]
        last, prefix = f"blk.{count - 1}.", f"blk.{count}."
        width, vocabulary = self.tensor("token_embd.weight").shape
        added = [replace(t, name=t.name.removeprefix(last)) for t in self.tensors if last in t.name]
        added += [synth.matrix("nextn.eh_proj", 2 * width, width)]
        added += [synth.norm(f"nextn.{name}", width) for name in ("enorm", "hnorm")]
        if own_ends:
            added += [synth.norm("nextn.shared_head_norm", width)]
            for name in ("embed_tokens", "shared_head_head"):
                added += [synth.matrix(f"nextn.{name}", width, vocabulary)]
        self.tensors += [replace(t, name=prefix + t.name) for t in added]
        self.keys[f"{architecture}.block_count"] = count + 1
        self.keys[f"{architecture}.nextn_predict_layers"] = 1

    def write(self, path: Path) -> Path:
        synth.write(path, self.keys, self.tensors, seed=1)
        return path

    def write_split(self, folder: Path, count: int) -> list[Path]:
        paths = [folder / f"split-{i + 1:05}-of-{count:05}.gguf" for i in range(count)]
        for i, path in enumerate(paths):
            keys: synth.Meta = {"split.no": i, "split.count": count}
            keys["split.tensors.count"] = len(self.tensors)
            synth.write(path, (self.keys if i == 0 else {}) | keys, self.tensors[i::count], seed=1)
        return paths


def values_of(tensor: synth.Tensor) -> NDArray[np.float64]:
    """Returns what Variant.write stores for an f32 tensor, with its rows last."""
    stored = b"".join(chunk.tobytes() for chunk in tensor.chunks(seed=1))
    return np.frombuffer(stored, "<f4").astype(np.float64).reshape(tensor.shape[::-1])


def write_tokens(folder: Path, count: int) -> Path:
    """Writes so many ids of a tiny model's vocabulary, for `zinc logits`."""
    (path := folder / "tokens").write_text(" ".join(str(37 * i % 500) for i in range(count)))
    return path


def read_logits(path: Path, rows: int) -> NDArray[np.float64]:
    return np.fromfile(path, "<f4").astype(np.float64).reshape(rows, -1)


def float64_logits(model: Path, tokens: Path, dump: Path | None = None) -> NDArray[np.float64]:
    """The reference's logits. It writes its intermediate values into `dump`, if that is given."""
    metadata, tensors = reference.read_gguf(model)
    ids = np.array(tokens.read_text().split(), dtype=np.int64)
    scope = reference.Scope(metadata, tensors, reference.Dump(dump) if dump else None, 0)
    return reference.ARCHITECTURES[metadata["general.architecture"]](scope, ids)


def worst_row(got: NDArray[np.float64], want: NDArray[np.float64]) -> float:
    """The largest relative L2 error of a row; NaN if there is one."""
    return float((np.linalg.norm(got - want, axis=1) / np.linalg.norm(want, axis=1)).max())


def write_hollow(shape: synth.Model, path: Path) -> Path:
    """A sparse file in Q4_K_M, whose weights are all zeros and take no room."""
    model = Variant.of_model(shape)
    synth.assign_types(shape, model.tensors, "q4_k_m")
    for tensor in model.tensors:
        tensor.chunks = lambda seed: iter(())  # type: ignore[method-assign]
    os.truncate(path, synth.write(path, model.keys, model.tensors, seed=1))
    return path
