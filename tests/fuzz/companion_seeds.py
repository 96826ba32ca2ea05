"""First inputs for the fuzzer of projectors, trained drafters and LoRA adapters."""

import itertools
import shutil
from collections.abc import Iterator
from pathlib import Path

from adapters import Adapter
from drafter_pairs import PAIRS, hybrid
from fuzz.gguf_headers import header_of, small_header
from harness import Zinc
from variants import Variant
from vision import MARKERS
from vision_gguf import write_model

PROJECTOR, DRAFTER, ADAPTER = range(3)


def write_seeing_model(family: str, path: Path) -> Path:
    """Returns the path of its projector, which is where the fuzzers look for one."""
    work = path.with_suffix("")
    shutil.rmtree(work, ignore_errors=True)
    model = write_model(Zinc.at_home(path.parent / "home"), family, work)
    model.rename(path)
    return model.with_name(f"mmproj-{model.name}").rename(path.with_name(f"mmproj-{path.name}"))


def adapted() -> Iterator[tuple[Variant, Adapter]]:
    for model in Variant.of("qwen3", tied=False), Variant.of("gemma4moe", period=1):
        yield model, Adapter.of(model, 2, 4.0)
    drafting = hybrid()
    drafting.add_draft_layer()
    yield drafting, Adapter.of(drafting, 1, 0.0, r"blk\.[02]\.(attn_[qg]|ssm_[ab])")
    apart, merged = Variant.of("qwen3"), Variant.of("qwen3")
    merged.merge("blk.0.attn_qkv", *(f"blk.0.attn_{x}" for x in "qkv"))
    yield apart, Adapter.of(merged, 3, 1.0, "attn_qkv")
    yield merged, Adapter.of(apart, 3, 1.0, r"attn_[qv]\.")


def companion(folder: Path) -> Iterator[bytes]:
    paths = ((number, folder / f"model-{number}.gguf") for number in itertools.count())
    for family, (number, path) in zip(MARKERS, paths, strict=False):
        header = header_of(write_seeing_model(family, path))
        yield from (bytes([PROJECTOR, number, tokens]) + header for tokens in (0, 7))
    for target, drafter in (make() for make in PAIRS.values()):
        if drafter:
            number, path = next(paths)
            target.write(path)
            yield bytes([DRAFTER, number, 65 * (number % 2)]) + small_header(drafter)
    for model, adapter in adapted():
        number, path = next(paths)
        model.write(path)
        yield bytes([ADAPTER, number, number]) + small_header(adapter.file())
