"""Small mixtures of experts with tiny caches, against the float64 reference."""

import re
from collections.abc import Callable
from pathlib import Path
from subprocess import CompletedProcess

from harness import Zinc
from limits import F16_KV_LIMIT, TYPE_LIMITS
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


# These have blocks of an odd size, scales at either end, bits that the CPU moves, and floats.
LAYOUTS = [("mxfp4", "q6_k"), ("q4_k", "q2_k"), ("q5_0", "f16"), ("f16", "iq1_m")]
WAYS = {
    "cached": (["offload.expert_cache=50"], "caches 50%"),
    "streamed": (["offload.expert_layers=9", "offload.stream_tokens=8"], "straight from the CPU's"),
}


def check_layouts(
    run: Callable[..., CompletedProcess[str]], zinc: Zinc, folder: Path, way: str, layers: int
) -> None:
    """The GPU gets quantized experts as the CPU has interleaved them. Each token takes them all, so
    that rounding cannot change its choice."""
    made = Variant.of("qwen3moe", layers=layers, embd=256, experts=4, experts_used=4, expert_ff=256)
    for layer, (up, down) in enumerate(LAYOUTS[:layers]):
        for name, kind in {"gate": up, "up": up, "down": down}.items():
            made.tensor(f"blk.{layer}.ffn_{name}_exps.weight").kind = kind
    out, (settings, says) = folder / "out", WAYS[way]
    command = ["logits", made.write(folder / "model.gguf"), "--tokens", write_tokens(folder, 8)]
    command += ["--out", out, "--chunk", 8, "-t", 2]
    zinc(*command, "--backend", "cpu", "-o", "cpu.reference=1")
    want = read_logits(out, 8)
    assert says in run(*command, "--debug", *(x for s in settings for x in ("-o", s))).stderr
    assert worst_row(read_logits(out, 8), want) < TYPE_LIMITS["q8_0"]
