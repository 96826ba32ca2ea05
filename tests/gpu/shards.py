"""Divides the GPU checks into shards of under three minutes. pack.py stores the list in the pack.

The seconds are estimates for an H100 with 16 cores and an empty kernel cache. They only decide
whether a shard still fits into a run's time budget.
"""

import os
import re
import subprocess
import sys
import tomllib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import drafters
import offload
import sweep
import table
from rates import DEFAULT_QUANT, Test, by_load

import synth_families
import synth_gguf as synth
from hardware import GPU_NODES
from harness import REPO
from pack_format import TRAINED_MODEL, Shard

GB = 10**9
CONFORMANCE = "tests/ops/test_gpu_conformance.py"
TRAINED = ["tests/models/test_trained.py", "tests/models/test_kv_cache.py"]
ENCODERS = "tests/models/test_encoders.py"
VISION, SEEING_PRESET = "tests/models/test_vision.py", "qwen3.5-9b"
PYTEST = ["{python}", "-m", "pytest", "-q", "-raP", "--tb=short", "--durations=5"]
PYTEST += ["-p", "xdist", "-n", "{jobs}", "--dist=worksteal", "--basetemp={scratch}"]


def collect(mark: str) -> list[str]:
    """The ids of the tests with that mark, as a machine with every GPU would run them."""
    env = {"ZINC_TEST_BACKENDS": ",".join(GPU_NODES), "ZINC_TEST_TRAINED_GGUF": TRAINED_MODEL}
    command = [sys.executable, "-m", "pytest", "--collect-only", "-q", "-m", mark]
    done = subprocess.run(command, cwd=REPO, env=os.environ | env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"the tests cannot be listed:\n{done.stdout}{done.stderr}")
    return [line for line in done.stdout.splitlines() if "::" in line]


def files_of(ids: list[str]) -> list[str]:
    return sorted({test.split("::")[0] for test in ids})


def test_shards() -> Iterator[Shard]:
    command = [*PYTEST, "-m", "all_gpus", *files_of(collect("all_gpus"))]
    yield Shard("models/full-width", "", 100, command, scratch_bytes=64 * GB)

    ids = collect("on_backend")
    pytest = [*PYTEST, "-m", "on_backend"]
    others = [
        file for file in files_of(ids) if file not in (CONFORMANCE, ENCODERS, VISION, *TRAINED)
    ]
    for backend in ("cpu", *GPU_NODES):
        yield Shard(f"models/{backend}", backend, 80, [*pytest, *others], scratch_bytes=4 * GB)
        yield Shard(f"trained/{backend}", backend, 40, [*pytest, *TRAINED])

    modes = defaultdict(list)
    for test in ids:
        if found := re.search(r"::test_conformance\w*\[(\w+)-(.+)-\d+\]", test):
            modes[found[1], found[2]].append(test)
    for (backend, mode), shares in modes.items():
        yield Shard(f"conformance/{backend}/{mode}", backend, 100, [*pytest, *shares])


def encoder_shards() -> Iterator[Shard]:
    for backend in ("cpu", *GPU_NODES):
        packed = ["--deselect", f"{ENCODERS}::test_rerankers[{backend}-cross-encoder]", ENCODERS]
        yield Shard(f"encoders/{backend}", backend, 15, [*PYTEST, "-m", "on_backend", *packed])
        yield Shard(f"vision/{backend}", backend, 15, [*PYTEST, "-m", "on_backend", VISION])
    for backend in GPU_NODES:
        cases = "self-test/encoder,layer_norm/,activate/,span_attention/,pool/,rotate/,clamp,place_"
        command = ["build/bin/zinc", "backend", "test", backend, "--filter", cases]
        yield Shard(f"encoder-ops/{backend}", backend, 15, command)
    bench, preset = ["{python}", "bench/serve/embeddings.py"], "qwen3-0.6b"
    for backend in GPU_NODES:
        flags = ["--backend", backend]
        command = [*bench, "build/test-cache/all-MiniLM-L6-v2", *flags]
        yield Shard(f"embeddings/{backend}/minilm", backend, 5, command, timed=True)
        flags += ["--pooling", "last", "--words", "24"]
        command = [*bench, f"{{models}}/{preset}.gguf", *flags]
        shard = Shard(f"embeddings/{backend}/{preset}", backend, 12, command, timed=True)
        shard.model, shard.model_bytes = preset, model_bytes(preset)
        yield shard
        command = ["{python}", "bench/serve/images.py", SEEING_PRESET, "--folder", "{scratch}"]
        command += ["--backend", backend, "-c", "8192"]
        room = model_bytes(SEEING_PRESET) + GB
        yield Shard(f"images/{backend}/{SEEING_PRESET}", backend, 40, command, room, timed=True)


def model_bytes(preset: str, quant: str = DEFAULT_QUANT) -> int:
    shape = synth_families.PRESETS[preset]
    synth.assign_types(shape, plan := list(synth.tensors(shape)), quant)
    return sum(tensor.size for tensor in plan)


def timing_seconds(preset: str, tests: list[Test], with_baseline: bool) -> float:
    """Each command loads the model, and each build compiles its kernels once."""
    once = sum(3 + model_bytes(preset) / GB / 6 + 4 * bool(own[0].depth) for own in by_load(tests))
    generating = 10 * len({test.quant for test in tests} - {DEFAULT_QUANT})
    return generating + (4 * once + 20 if with_baseline else once + 10)


def speed_shards(bars: Path, with_baseline: bool) -> Iterator[Shard]:
    """The README's rows come first, and the rest are ordered by model."""
    readme: list[Shard] = []
    rest: list[Shard] = []
    for group in tomllib.loads(bars.read_text())["group"]:
        backend, preset, tests = group["backend"], group["model"], list(table.rows_of(group))
        command = ["{python}", "bench/engine/table.py", "--bars", "bench/engine/bars.toml"]
        command += ["--backends", backend, "--models", "{models}"]
        command += ["--baseline", "baseline/bin/zinc"] * with_baseline
        name = f"{backend}/{preset}" + f"/{group.get('mode')}" * ("mode" in group)

        headline = [test for test in tests if table.is_headline(group, test)]
        steps = [test for test in tests if test.verify > 1]
        types = [test for test in tests if test.quant != DEFAULT_QUANT]
        others = [test for test in tests if test not in headline + steps + types]
        grids = [test for test in types if re.match("iq[123]", test.quant)]
        newer = [test for test in types if test.quant in synth.NEWER_TYPES and test not in grids]
        types = [test for test in types if test not in grids + newer]
        by_type = {"types": types, "iq-types": grids, "newer-types": newer}
        parts: list[tuple[list[Shard], str, Sequence[Test | str], float]] = [
            (readme, "readme", headline, timing_seconds(preset, headline, with_baseline)),
            (rest, "speed", others, timing_seconds(preset, others, with_baseline)),
            (rest, "steps", steps, timing_seconds(preset, steps, False)),
            (rest, "types", types, timing_seconds(preset, types, with_baseline)),
            (rest, "iq-types", grids, timing_seconds(preset, grids, with_baseline)),
            (rest, "newer-types", newer, timing_seconds(preset, newer, with_baseline)),
            (rest, "start-up", ["start-up"] * group.get("footprint", False), 50),
        ]
        for shards, kind, rows, seconds in parts:
            if not rows:
                continue
            only = "|".join(f"^{re.escape(table.row_name(group, row))}$" for row in rows)
            shard = Shard(f"{kind}/{name}", backend, round(seconds), [*command, "--only", only])
            shard.timed, shard.model, shard.model_bytes = True, preset, model_bytes(preset)
            if kind in by_type:
                shard.scratch_bytes = max(model_bytes(preset, x.quant) for x in by_type[kind])
            shards.append(shard)
    yield from readme + rest


def sweep_shards() -> Iterator[Shard]:
    for backend in ("cpu", *GPU_NODES):
        for part in sweep.PARTS:
            command = ["{python}", "bench/engine/sweep.py", "--parts", part, "--backend", backend]
            command += ["--models", "{scratch}", *["--rehearse"] * (backend == "cpu")]
            room = 0 if backend == "cpu" else 14 * GB
            yield Shard(f"sweep/{backend}/{part}", backend, 25, command, room, timed=True)


def drafter_shards() -> Iterator[Shard]:
    for backend in ("cpu", *GPU_NODES):
        for model in drafters.MODELS:
            command = [
                "{python}",
                "bench/engine/drafters.py",
                "--model",
                model,
                "--backend",
                backend,
            ]
            command += ["--models", "{scratch}", *["--rehearse"] * (backend == "cpu")]
            room = 0 if backend == "cpu" else 23 * GB
            yield Shard(f"drafters/{backend}/{model}", backend, 90, command, room, timed=True)


def offload_shards() -> Iterator[Shard]:
    for backend in ("cpu", *GPU_NODES):
        for part, (model, _) in offload.PARTS.items():
            command = ["{python}", "bench/engine/offload.py", "--part", part, "--backend", backend]
            command += ["--models", "{scratch}", *["--rehearse"] * (backend == "cpu")]
            room = 0 if backend == "cpu" else model_bytes(model) + GB
            yield Shard(f"offload/{backend}/{part}", backend, 100, command, room, timed=True)
