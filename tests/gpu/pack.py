"""Packs the build, its libraries, the checks and a trained model for a GPU machine with no network.

./dev gpu runs this. docs/contributing/development.md says how to use the folder that it makes.
"""

import argparse
import gzip
import hashlib
import importlib.metadata
import io
import lzma
import os
import re
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pack_encoders
import shards
from encoders import ENCODERS
from hardware import GPU_NODES
from harness import BUILD, REPO
from pack_format import MANIFEST, TRAINED_MODEL, Manifest
from trained import download_smollm2, sha256

Files = dict[str, Path | str]  # by their names in an archive: a file to copy, or a script's text

XZ_FILTERS = [{"id": lzma.FILTER_X86}, {"id": lzma.FILTER_LZMA2}]
CACHE = BUILD / "gpu"
GOLDENS = "tests/models/golden/"  # they do not compress, and travel beside the pack anyway
TINY_ENCODER = "encoder.gguf"
RUNNER = ["run.py", "machine.py", "results.py", "pack_format.py"]
PYTHON_PACKAGES = ["pytest", "pytest-xdist", "execnet", "iniconfig", "packaging", "pluggy"]
PYTHON_PACKAGES += ["pygments"]
UNUSED_LEXER = re.compile(r"pygments/lexers/(?!(__init__|_mapping|diff|python)\.py)")
# The other machine's own C library must be used, since its GPU driver is linked to that.
C_LIBRARY = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|resolv))\.so.*")
# Only zinc sees the packed libraries: they would shadow those of the machine's Python.
LAUNCHER = """#!/bin/sh
LD_LIBRARY_PATH=${{0%/*}}/{libraries}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}} exec "$0.real" "$@"
"""


def output_of(*command: object, env: dict[str, str] | None = None) -> str:
    words = list(map(str, command))
    done = subprocess.run(words, env=os.environ | (env or {}), capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(words)} failed: {done.stderr}")
    return done.stdout


def repository_files() -> list[str]:
    """The tracked files, and the new ones that git does not ignore."""
    git = ["git", "-c", f"safe.directory={REPO}", "-C", REPO]
    names = output_of(*git, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    return [name for name in names.split("\0") if (REPO / name).is_file()]


def build_files(build: Path, folder: str, programs: list[str]) -> Files:
    files: Files = {f"{folder}/backends/{x.name}": x for x in build.glob("backends/libzinc_*.so")}
    for program in programs:
        libraries = "../" * (program.count("/") + 1) + "lib"
        files[f"{folder}/{program}"] = LAUNCHER.format(libraries=libraries)
        files[f"{folder}/{program}.real"] = build / program
    return files


def sched_tools() -> Iterator[str]:
    """The programs that run_sched_tool may run. Those named test_* are CTest's."""
    for source in (REPO / "tests/sched").glob("*.c"):
        program = f"tests/sched/{source.stem}"
        if (BUILD / program).is_file() and not source.stem.startswith("test_"):
            yield program


def library_files(binaries: list[Path], loaders: Path) -> Files:
    """The loaders, and everything that they and the binaries are linked to."""
    found = {path.name: path for path in loaders.glob("**/lib*.so.?")}
    env = {"LD_LIBRARY_PATH": ":".join({str(path.parent) for path in found.values()})}
    for name, path in re.findall(
        r"(\S+) => (.+?)(?: \(0x.*)?$", output_of("ldd", *binaries, *found.values(), env=env), re.M
    ):
        if path == "not found":
            sys.exit(f"{name} cannot be packed, since it is not installed")
        found.setdefault(name, Path(path))
    return {f"lib/{name}": path for name, path in found.items() if not C_LIBRARY.fullmatch(name)}


def python_files() -> Iterator[tuple[str, Path]]:
    """pytest and what it needs, which are pure Python. The machine has to have NumPy."""
    for package in PYTHON_PACKAGES:
        for file in importlib.metadata.files(package) or []:
            is_metadata = file.name in ("METADATA", "entry_points.txt")
            is_unused = file.parts[0] == ".." or UNUSED_LEXER.match(str(file))
            if not is_unused and (file.suffix == ".py" or is_metadata):
                yield f"python/{file}", Path(str(file.locate()))


def trained_file() -> Files:
    model, flags = CACHE / TRAINED_MODEL, ["--type", "q4_0", "--layers", 13]
    model.unlink(missing_ok=True)
    output_of(BUILD / "bin/zinc", "convert", download_smollm2(), model, *flags)
    return {TRAINED_MODEL: model}


def encoder_files() -> Files:
    model = CACHE / TINY_ENCODER
    output_of(BUILD / "bin/zinc", "convert", ENCODERS / "nomic", model, "--type", "f16")
    return {TINY_ENCODER: model, **dict(pack_encoders.trained_files(CACHE))}


def write_archive(path: Path, files: Files) -> None:
    """Equal files give equal bytes. Compression is slow, so the last result is kept."""
    tar_bytes = io.BytesIO()
    with tarfile.open(fileobj=tar_bytes, mode="w") as tar:
        for name, source in sorted(files.items()):
            data = source.encode() if isinstance(source, str) else source.read_bytes()
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            entry.mode = 0o755 if data.startswith((b"#!", b"\x7fELF")) else 0o644
            tar.addfile(entry, io.BytesIO(data))
    data = tar_bytes.getvalue()
    kept = CACHE / f"{path.name}.{hashlib.sha256(data).hexdigest()}"
    if not kept.exists():
        for stale in CACHE.glob(f"{path.name}.*"):
            stale.unlink()
        if path.suffix == ".gz":
            packed = gzip.compress(data, 6, mtime=0)
        else:
            packed = lzma.compress(data, filters=XZ_FILTERS)
        partial = CACHE / f"{path.name}.partial"
        partial.write_bytes(packed)
        partial.rename(kept)
    shutil.copyfile(kept, path)


def contents(args: argparse.Namespace) -> dict[str, Files]:
    programs = build_files(BUILD, "build", ["bin/zinc", *sched_tools()])
    if args.baseline:
        programs |= build_files(args.baseline, "baseline", ["bin/zinc"])
    binaries = [path for path in programs.values() if isinstance(path, Path)]
    checks: Files = {
        name: REPO / name
        for name in repository_files()
        if name.startswith(("tests/", "bench/"))
        and name.endswith(".py")
        and not name.startswith("tests/gpu/")
    }
    checks |= {"pyproject.toml": REPO / "pyproject.toml", "bench/engine/bars.toml": args.bars}
    return {
        "libraries.tar.xz": library_files(binaries, args.loaders) | dict(python_files()),
        "programs.tar.xz": programs,
        "checks.tar.xz": checks,
        "model.tar.gz": encoder_files() if args.encoders else trained_file(),  # xz gains nothing
    }


def version_of(build: Path) -> str:
    name, commit, *_ = output_of(build / "bin/zinc", "version").splitlines()
    return f"{name} ({commit.removeprefix('commit: ')})"


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev gpu", description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--baseline", type=Path, metavar="BUILD", help="another build folder, to time beside ours")
    add("--bars", type=Path, default=REPO / "bench/engine/bars.toml", help="other rows to time")
    add("--encoders", action="store_true", help="pack only the checks of embeddings and images")
    add("--loaders", type=Path, required=True, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.baseline and not (args.baseline / "bin/zinc").exists():
        parser.error(f"{args.baseline} is not a build folder: it has no bin/zinc")

    folder = REPO / "build-gpu"
    for needed in (folder, CACHE):
        needed.mkdir(parents=True, exist_ok=True)
    (folder / MANIFEST).unlink(missing_ok=True)  # so that a half-made pack does not run
    archives = contents(args)
    with ThreadPoolExecutor() as pool:
        writes = [pool.submit(write_archive, folder / x, files) for x, files in archives.items()]
        if args.encoders:
            listed = list(shards.encoder_shards())
        else:
            listed = [*shards.test_shards(), *shards.speed_shards(args.bars, bool(args.baseline))]
            listed += [*shards.sweep_shards(), *shards.drafter_shards(), *shards.offload_shards()]
        for write in writes:
            write.result()
    for name in RUNNER:
        shutil.copy(Path(__file__).with_name(name), folder)

    goldens = {x: sha256(REPO / x) for x in repository_files() if x.startswith(GOLDENS)}
    digests = [*(sha256(folder / x) for x in archives), *goldens.values()]
    digest = hashlib.sha256("".join(digests).encode()).hexdigest()[:16]
    title = version_of(BUILD) + (f" against {version_of(args.baseline)}" if args.baseline else "")
    manifest = Manifest(digest, title, list(archives), GPU_NODES, listed, goldens)
    if args.encoders:
        manifest.first_run = ["embed", TINY_ENCODER, "Hello"]
    manifest.write(folder)
    print(f"Pack {digest}: {title}. Copy it and {GOLDENS} to the GPU machine, and run:\n")
    print("    python3 build-gpu/run.py --out FOLDER")


if __name__ == "__main__":
    main()
