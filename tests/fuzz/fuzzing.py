"""Builds the fuzzers and runs them, one after another. Stops at the first finding."""

import argparse
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from fuzz import seeds
from harness import BUILD

HERE = Path(__file__).resolve().parent


def find_clang() -> str | None:
    """One that has libFuzzer."""
    for clang in filter(shutil.which, ("clang-14", "clang")):
        folder = subprocess.run([clang, "-print-resource-dir"], capture_output=True, text=True)
        if any(Path(folder.stdout.strip()).glob("lib/*linux*/libclang_rt.fuzzer*.a")):
            return clang
    return None


def build(clang: str, folder: Path, optimisation: str) -> None:
    options = [f"-DCMAKE_C_COMPILER={clang}", f"-DCMAKE_C_FLAGS={optimisation}"]
    for command in (
        ["cmake", "-S", str(HERE), "-B", str(folder), "-G", "Ninja", *options],
        ["cmake", "--build", str(folder), "--parallel", str(os.cpu_count())],
    ):
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stdout + done.stderr)


def run(programs: Path, name: str, work: Path, *flags: str) -> subprocess.CompletedProcess[str]:
    """`work` gets the seeds, the corpus that grows from them, and any finding."""
    target = seeds.TARGETS[name]
    shutil.rmtree(work / "seeds", ignore_errors=True)
    shutil.rmtree(work / "files", ignore_errors=True)
    for folder in ("seeds", "corpus", "files"):
        (work / folder).mkdir(parents=True, exist_ok=True)
    for i, seed in enumerate(target.inputs(work / "files")):
        assert len(seed) <= target.longest, f"{name} would cut seed {i}, of {len(seed)} bytes"
        (work / f"seeds/{i}").write_bytes(seed)
    words = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in target.words())
    (work / "words").write_text("".join(f'"{word}"\n' for word in words))
    return subprocess.run(
        [f"{programs}/fuzz_{name}", "corpus", "seeds", "-dict=words", f"-max_len={target.longest}"]
        + [
            "-timeout=20",
            "-malloc_limit_mb=512",
            "-reload=0",
            "-entropic=0",
            "-print_funcs=0",
            *flags,
        ],
        cwd=work,
        env={"PATH": os.environ["PATH"], "HOME": str(work), "ZINC_FUZZ_FILES": str(work / "files")}
        | {"UBSAN_OPTIONS": "print_stacktrace=1", "ASAN_OPTIONS": "quarantine_size_mb=32"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev fuzz", description=__doc__)
    parser.add_argument("seconds", nargs="?", type=int, default=60, help="for each; default: 60")
    parser.add_argument("name", nargs="?", choices=seeds.TARGETS, help="default: all")
    args = parser.parse_args()
    if args.seconds < 1:
        parser.error("seconds must be 1 or more")
    clang = find_clang() or sys.exit("install clang-14 and libclang-rt-14-dev")
    folder = BUILD / "fuzz"
    build(clang, folder, "-O1")
    for name in [args.name] if args.name else seeds.TARGETS:
        done = run(folder, name, folder / name, f"-max_total_time={args.seconds}")
        (folder / name / "log").write_text(done.stdout)
        if done.returncode:
            sys.exit(f"{done.stdout[-6000:]}\n{name}: a finding; its input is in {folder / name}")
        runs, edges = re.findall(r"#(\d+)\s+DONE +cov: (\d+)", done.stdout)[-1]
        print(f"{name}: no finding in {runs} inputs, which reached {edges} edges", flush=True)


if __name__ == "__main__":
    main()
