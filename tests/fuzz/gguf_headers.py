"""GGUF files without their tensors' data, for which a fuzzer adds zeros."""

from pathlib import Path

import raw_gguf
import synth_gguf as synth
from reference_gguf import read_gguf
from variants import Variant


def gguf_header(keys: synth.Meta, tensors: list[synth.Tensor]) -> bytes:
    """Every tensor starts at the first byte of the data."""
    pairs = [raw_gguf.key(name.encode(), *synth.encode(value)) for name, value in keys.items()]
    records = [raw_gguf.tensor(t.name.encode(), t.shape, t.stored_as.id) for t in tensors]
    return raw_gguf.gguf(pairs, records, data=0, alignment=2)


def shrink(model: Variant) -> Variant:
    """Quantizes its matrices, and takes out its tokenizer."""
    for tensor in model.tensors:
        tensor.kind = "q4_0" if tensor.std and tensor.shape[0] % 32 == 0 else "f32"
    model.keys = {k: v for k, v in model.keys.items() if "tokenizer" not in k or "mask_token" in k}
    return model


def small_header(model: Variant) -> bytes:
    return gguf_header(shrink(model).keys, model.tensors)


def header_of(path: Path) -> bytes:
    sizes = [tensor.raw.size for tensor in read_gguf(path)[1].values()]
    return path.read_bytes()[: -sum(size + -size % synth.ALIGN for size in sizes)]
