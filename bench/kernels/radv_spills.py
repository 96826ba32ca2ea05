#!/usr/bin/env python3
"""Compile a model's Vulkan pipelines with RADV for Radeon chips, with no card, and look for spills.

On an x86-64 Debian machine, the first run unpacks Debian 13's Mesa into .radv (about 400 MB). It
needs no root and changes nothing else. Exits with 1 if a matrix or attention kernel spills.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

REPO = Path(__file__).resolve().parents[2]
MESA = REPO / ".radv"
LIBRARIES = MESA / "root/usr/lib/x86_64-linux-gnu"
MUST_NOT_SPILL = {"matvec", "gemm", "attention_decode", "attention_prefill"}
# Steps are compiled for row counts that are powers of two, in one sequence and in many.
RUNS = [["--pp", str(2**i), "--tg", "0"] for i in range(12)]
RUNS += [["--pp", "0", "--tg", "1", "--batch", str(2**i)] for i in range(1, 6)]


def unpack_mesa() -> None:
    query = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
    mirrors = subprocess.check_output(query, text=True).split()
    if not mirrors:
        sys.exit("apt knows no Debian mirror; run this on Debian, after apt-get update")
    for folder in ("lists/partial", "cache/archives/partial", "empty"):
        (MESA / folder).mkdir(parents=True, exist_ok=True)
    (MESA / "status").touch()
    suites = ("trixie", "trixie-backports")
    keyring = "[signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]"
    (MESA / "sources.list").write_text(
        "".join(f"deb {keyring} {mirrors[0]} {suite} main\n" for suite in suites)
    )
    places = {"Etc::sourcelist": "sources.list", "Etc::sourceparts": "empty", "Cache": "cache"}
    places |= {"State::lists": "lists", "State::status": "status"}
    apt = ["apt-get", "-qq", *(f"-oDir::{key}={MESA / name}" for key, name in places.items())]
    subprocess.run([*apt, "update"], check=True)
    download = ["install", "-y", "--download-only", "--no-install-recommends", "-t", suites[1]]
    wanted = ["mesa-vulkan-drivers", "mesa-drm-shim"]
    wanted += ["libjansson4", "libpcre2-8-0", "libcurl4t64", "libedit2"]  # to match its C library
    subprocess.run([*apt, *download, *wanted], check=True)
    for package in (MESA / "cache/archives").glob("*.deb"):
        subprocess.run(["dpkg", "-x", package, MESA / "root"], check=True)
    (MESA / "unpacked").touch()


def pipelines_for(chip: str, build: Path, model: Path, settings: list[str]) -> set[str]:
    """Runs zinc on a driver that compiles for that chip and executes nothing."""
    loader = [str(LIBRARIES / "ld-linux-x86-64.so.2"), "--library-path", str(LIBRARIES)]
    loader += ["--preload", str(LIBRARIES / "libamdgpu_noop_drm_shim.so")]
    command = [*loader, str(build / "bin/zinc"), "bench", str(model), "--runs", "1"]
    command += ["--backend", str(build / "backends/libzinc_vk.so")]
    for setting in ["backend.probe=0", "vulkan.statistics=1", *settings]:
        command += ["-o", setting]
    driver = next((MESA / "root/usr/share/vulkan/icd.d").glob("radeon_icd*.json"))
    env = os.environ | {"AMDGPU_GPU_ID": chip, "VK_DRIVER_FILES": str(driver)}
    found: set[str] = set()
    for flags in RUNS:
        done = subprocess.run([*command, *flags], env=env, capture_output=True, text=True)
        # Nothing ran, so the step's result may be anything.
        if done.returncode != 0 and "nothing can be sampled" not in done.stderr:
            sys.exit(f"zinc failed for {chip}:\n{done.stderr[-2000:]}")
        found.update(re.findall(r"pipeline (.*)", done.stderr))
    return found


def report(chip: str, pipelines: set[str]) -> bool:
    """Prints a line for each kernel. True if none that matters spills."""
    by_kernel: dict[str, list[tuple[int, int]]] = defaultdict(list)
    clean = True
    for line in sorted(pipelines):
        spec, *fields = line.split("; ")
        figures = {name: int(value) for name, value in (f.rsplit(": ", 1) for f in fields)}
        spilled = sum(figures[name] for name in ("Spilled VGPRs", "Spilled SGPRs", "Scratch size"))
        by_kernel[spec.split()[0]].append((figures["Pre-Sched VGPRs"], spilled))
        if spilled and spec.split()[0] in MUST_NOT_SPILL:
            print(f"{chip}: SPILLS {line}")
            clean = False
    for kernel, rows in by_kernel.items():
        most, spilling = max(row[0] for row in rows), sum(row[1] > 0 for row in rows)
        print(f"{chip:8} {kernel:18} {len(rows):3} pipelines, {most:3} VGPRs, {spilling} spill")
    if not {"matvec", "gemm", "attention_decode"} <= set(by_kernel):
        sys.exit(f"RADV gave no figures for some kernels on {chip}")
    return clean


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", default="qwen3-8b", help="of tests/models/synth_gguf.py")
    parser.add_argument("--layers", default="8", help="enough for every mix of types to appear")
    parser.add_argument("--chips", default="navi31,gfx1201")
    parser.add_argument("--build", type=Path, default=REPO / "build")
    parser.add_argument("-o", dest="settings", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    if not (MESA / "unpacked").exists():
        unpack_mesa()
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "model.gguf"
        generate = [
            sys.executable,
            str(REPO / "tests/models/synth_gguf.py"),
            args.preset,
            str(model),
        ]
        subprocess.run([*generate, "--layers", args.layers], check=True, stdout=subprocess.DEVNULL)
        clean = [
            report(chip, pipelines_for(chip, args.build.resolve(), model, args.settings))
            for chip in args.chips.split(",")
        ]
    return 0 if all(clean) else 1


if __name__ == "__main__":
    sys.exit(main())
