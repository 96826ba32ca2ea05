"""Small mixtures of experts with tiny caches, against the float64 reference."""

import re
from collections.abc import Callable
from pathlib import Path
from subprocess import CompletedProcess

from limits import F16_KV_LIMIT
from variants import Variant, float64_logits, read_logits, worst_row, write_tokens

# Between them they have a fused norm, biases, scales, and gate and up in one tensor.
MIXTURES = ["qwen3moe", "gptoss", "gemma4moe"]
STATS = r"Expert cache: (\S+)% of (\d+) choices were hits, the CPU computed (\S+)% .* (\d+) experts"


def small_mixture(folder: Path, architecture: str = "qwen3moe") -> Path:
    sizes = {"experts": 8, "experts_used": 2, "expert_ff": 64, "period": 2}
    if architecture == "gemma4moe":
        sizes["full_kv_heads"] = 1
    return Variant.of(architecture, layers=2, **sizes).write(folder / "model.gguf")


def check_cache(
    run: Callable[..., CompletedProcess[str]],
    folder: Path,
    architecture: str,
    chunk: int,
    rows: int = 27,
    says: str = "",
) -> dict[str, float]:
    """`run` is zinc with a backend. Returns the shares of the choices that took each way."""
    model, tokens, out = (
        small_mixture(folder, architecture),
        write_tokens(folder, rows),
        folder / "out",
    )
    flags = ["--tokens", tokens, "--out", out, "--chunk", chunk, "-t", 2, "--profile"]
    log = run("logits", model, *flags, "-o", "offload.expert_cache=50").stderr
    assert f"the experts of 2 layers, {says}of which the device caches 50%" in log
    assert worst_row(read_logits(out, rows), float64_logits(model, tokens)) < F16_KV_LIMIT
    found = re.search(STATS, log)
    assert found, log
    hits, uses, cpu, uploads = map(float, found.groups())
    assert uses == rows * 2 * 2 and uploads > 0 and hits > 0
    return {"cpu": cpu / 100, "bus": 1 - (hits + cpu) / 100}
