"""Checks that a refactoring changed no result: compare_builds.py OLD_BUILD NEW_BUILD.

For each tiny model, both builds must give the same CPU logits, bit for bit, and the same graph
export on the CPU and on stand-in NVIDIA and AMD GPUs. The export counts and names every launch.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from limits import ARCHITECTURES, TYPE_LIMITS

HERE = Path(__file__).parent
STAND_INS = {
    "cuda": ("sm_90", "nvrtc", "libemulated_nvrtc.so"),
    "hip": ("gfx1201", "hiprtc", "rocm/libhiprtc.so.7"),
}


def results(build: Path, model: Path, home: Path) -> Iterator[tuple[str, object]]:
    out = home / "out"

    def run(*args: object, **env: object) -> bytes:
        command = [build / "bin/zinc", *args, "-m", model]
        variables = {key: str(value) for key, value in ({"HOME": home} | env).items()}
        subprocess.run(list(map(str, command)), env=variables, check=True, capture_output=True)
        return out.read_bytes()

    def export(*args: object, **env: object) -> object:
        return json.loads(run("--graph-report", out, "-c", 256, *args, **env))

    logits = ["logits", "--tokens", HERE / "golden/tokens.txt", "--out", out, "--backend", "cpu"]
    for chunk in (1, 7, 96):
        yield f"logits in chunks of {chunk}", run(*logits, "--chunk", chunk)
    yield "the graph on cpu", export("--backend", "cpu")
    for module, (chip, key, library) in STAND_INS.items():
        compiler = build / "tests/emulator" / library
        flags = ["--backend", module, "-o", "backend.probe=0", "-o", f"{module}.{key}={compiler}"]
        machine = {"EMULATED_CHIP": chip, "EMULATED_HOLLOW": 1, "LD_LIBRARY_PATH": compiler.parent}
        yield f"the graph on {module}", export(*flags, **machine)


def main() -> int:
    old, new = (Path(path).resolve() for path in sys.argv[1:])
    models = [(name, "f32") for name in ARCHITECTURES] + [("qwen3", q) for q in TYPE_LIMITS]
    n_same = n_different = 0
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        model = home / "model.gguf"
        for name, quant in models:
            generate = [sys.executable, HERE / "synth_gguf.py", f"tiny-{name}", model]
            subprocess.run([*map(str, generate), "--quant", quant], check=True, capture_output=True)
            pairs = zip(results(old, model, home), results(new, model, home), strict=True)
            for (what, before), (_, after) in pairs:
                n_same += before == after
                n_different += before != after
                if before != after:
                    print(f"{name}, {quant}: {what} changed", flush=True)
    print(f"{n_same} results are the same, and {n_different} differ")
    return int(n_different > 0)


if __name__ == "__main__":
    sys.exit(main())
