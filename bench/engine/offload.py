#!/usr/bin/env python3
"""Time models that are larger than the card, within --vram-limit, with llama.cpp beside them.

Each model is generated into --models and removed again. Other flags go to zinc. The exit status is
1 if a row is short of its bar. Nothing else should be using the machine. It needs Linux.
"""

import argparse
import contextlib
import http.client
import itertools
import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rates import BenchError, json_lines, listed, run

REPO = Path(__file__).resolve().parents[2]
sys.path += [str(REPO / "tests/models"), str(REPO / "bench/serve")]

from peers import serving  # noqa: E402

import synth_drafted  # noqa: E402
import synth_routed  # noqa: E402

MIB = 1 << 20
CONTEXT, RUNS = 4096, 3
MOST_HOST_RATIO = 1.1
SECOND_SHARE = 0.75  # of each rate, that a second backend must reach
PEER_OVERHEAD_MIB = 300  # its buffers are that much larger than zinc's


@dataclass(frozen=True)
class Load:
    """One start of zinc. A bar is a ratio to the peer's rate."""

    routing: str  # empty for a dense model
    gib: int
    bars: dict[str, float]  # by test; 0 is none, and spares the peer
    hits: float = 0  # the least, in generation
    rival: tuple[str, ...] = ()  # settings under which zinc must not generate faster


PARTS = {
    "experts": (
        "qwen3.6-35b-a3b",
        [
            Load("matched", 12, {"pp64": 2.0, "pp512": 2.0, "pp2048": 1.7, "tg128": 2.0}, 0.88),
            Load("matched", 8, {"tg128": 2.0}, hits=0.73),
            Load("harsh", 12, {"tg128": 0}),
            Load("uniform", 12, {"tg128": 0}, rival=("offload.expert_cache=0",)),
        ],
    ),
    "dense": ("qwen3.8-27b", [Load("", 12, {"pp512": 2.0, "tg16": 0})]),
    "large": ("gpt-oss-120b", [Load("matched", 24, {"pp2048": 0, "tg128": 0})]),
}


@dataclass
class Measured:
    rows: dict[str, dict[str, Any]] = field(default_factory=dict)  # by test
    peak_mib: float = math.nan
    resident_bytes: int = 0


def query_gpu(what: str) -> list[str]:
    return ["nvidia-smi", "-i", "0", f"--query-gpu={what}", "--format=csv,noheader,nounits"]


@contextlib.contextmanager
def watching() -> Iterator[Measured]:
    """Sets the peak of device memory as it ends."""
    measured = Measured()
    with tempfile.TemporaryFile() as samples:
        with contextlib.ExitStack() as stack:
            if shutil.which("nvidia-smi"):
                query = [*query_gpu("memory.used"), "-lms", "200"]
                stack.callback(
                    stack.enter_context(subprocess.Popen(query, stdout=samples)).terminate
                )
            yield measured
        used = os.pread(samples.fileno(), 1 << 24, 0).split()
    measured.peak_mib = max((float(x) for x in used if x.isdigit()), default=math.nan)


def run_bench(command: list[object]) -> Measured:
    words = list(map(str, command))
    with watching() as measured, tempfile.TemporaryFile("w+") as out:
        child = subprocess.Popen(words, stdout=out, stderr=out)
        _, child.returncode, usage = os.wait4(child.pid, 0)
        out.seek(0)
        text = out.read()
    if child.returncode:
        raise BenchError(f"{' '.join(words)} failed: {text.strip()[-600:]}")
    measured.resident_bytes = usage.ru_maxrss * 1024
    measured.rows = {f"{row['test']}{row['n']}": row for row in json_lines(text)}
    return measured


def peer_rate(port: int, test: str, text: Iterator[int]) -> float:
    """Takes the next ids of the text, as `zinc bench --tokens` does. The peer times itself."""
    n, generates = int(test[2:]), test.startswith("tg")
    ids = list(itertools.islice(text, n + generates))
    body = {"prompt": ids[:1] if generates else ids, "n_predict": n if generates else 1}
    body |= {"temperature": 0, "cache_prompt": False, "return_tokens": True}
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", "/completion", json.dumps(body))
        reply = json.load(connection.getresponse())
    if "timings" not in reply:
        raise OSError(f"it answered {reply}")
    if generates and reply["tokens"] != ids[1 : 1 + len(reply["tokens"])]:
        raise BenchError("its answer left the order of the tokens, and so had another routing")
    return float(reply["timings"]["predicted_per_second" if generates else "prompt_per_second"])


def lengths(tests: list[str], kind: str) -> list[int]:
    return [int(test[2:]) for test in tests if test.startswith(kind)]


@dataclass
class Bench:
    args: argparse.Namespace
    flags: list[str]
    model: Path
    rates: dict[str, float] = field(default_factory=dict)  # by test, of the last load reported

    def zinc(self, command: str, load: Load, *more: object) -> list[object]:
        limit = ["--vram-limit", f"{load.gib}G", "-c", CONTEXT, "-t", self.args.threads]
        return [self.args.zinc, command, self.model, "--json", *limit, *more, *self.flags]

    def time_zinc(self, load: Load, settings: tuple[str, ...] = ()) -> Measured:
        flags: list[object] = ["--runs", RUNS, *(x for s in settings for x in ("-o", s))]
        for kind in ("pp", "tg"):
            flags += [f"--{kind}", listed(iter(lengths(list(load.bars), kind)))]
        flags += ["--tokens", self.model.with_suffix(".tokens")] if load.routing else []
        return run_bench(self.zinc("bench", load, *flags))

    def peer_trials(self, load: Load, cache_bytes: int) -> Iterator[tuple[str, list[str]]]:
        """Yields its flags and tests. It generates with an expert cache if zinc has one. That slows
        its prompts, which therefore run without."""
        tests = [test for test, bar in load.bars.items() if bar]
        free = int(run(*query_gpu("memory.free")).stdout) if shutil.which("nvidia-smi") else 0
        uncached = [test for test in tests if not cache_bytes or test.startswith("pp")]
        yield f"--fit-target {max(free - load.gib * 1024, 0)}", uncached
        cache = (
            f"-ngl 99 --cpu-moe --moe-cache-mib {max(cache_bytes // MIB - PEER_OVERHEAD_MIB, 1)}"
        )
        for share in self.args.peer_shares.split(",") if cache_bytes else []:
            yield (
                f"{cache} --moe-cache-cpu-share {share} -fit off",
                [test for test in tests if test not in uncached],
            )

    def time_peer(self, load: Load, flags: str, tests: list[str]) -> Measured:
        ids = (
            self.model.with_suffix(".tokens").read_text().split() if load.routing else range(3, 256)
        )
        text = itertools.cycle(map(int, ids))
        flags += f" -c {CONTEXT} -np 1 -fa on -b 2048 -ub 2048 -t {self.args.threads} -lm none"
        flags += " --cache-ram 0 --ctx-checkpoints 0 --port {port}"
        command = [str(self.args.peer), "-m", str(self.model), *flags.split()]
        with watching() as measured, serving(command, lambda x: peer_rate(x, "pp1", text)) as port:
            for test in tests:
                rates = [peer_rate(port, test, text) for _ in range(1 + RUNS)]
                measured.rows[test] = {"tok_s": statistics.median(rates[1:])}
        return measured

    def best_of_peer(self, load: Load, cache_bytes: int) -> dict[str, tuple[float, float]]:
        """Returns each test's best rate, and the peak of device memory that it came with."""
        best = {test: (0.0, math.nan) for test, bar in load.bars.items() if bar}
        for flags, tests in self.peer_trials(load, cache_bytes):
            try:
                got = self.time_peer(load, flags, tests) if tests else Measured()
            except (BenchError, OSError, SystemExit) as error:
                print(f"the peer failed with {flags}: {str(error)[-1500:]}", file=sys.stderr)
                continue
            for test, row in got.rows.items():
                print(f"the peer with {flags}: {test} at {row['tok_s']:.0f}", file=sys.stderr)
                best[test] = max(best[test], (row["tok_s"], got.peak_mib))
        return best

    def report(
        self, name: str, load: Load, first: dict[str, float] | None = None
    ) -> Iterator[bool]:
        """Prints the load's rows, and says of each whether it has reached its bars. With `first`,
        another backend's rates take the peer's place."""
        check = self.zinc("check", load, "--no-self-test", "--parallel", 1)
        memory = json.loads(run(*check).stdout)["memory"]
        started, ours = time.monotonic(), self.time_zinc(load)
        seconds = time.monotonic() - started
        rival = self.time_zinc(load, load.rival).rows if load.rival else {}
        self.rates = {test: row["tok_s"] for test, row in ours.rows.items()}
        peer = {test: (rate, math.nan) for test, rate in (first or {}).items()}
        if self.args.peer and not first:
            peer = self.best_of_peer(load, memory["expert_cache_bytes"])
        host = ours.resident_bytes / memory["host_bytes"] if memory["host_bytes"] else math.nan
        for test, row in ours.rows.items():
            cache = row.get("expert_cache", {})
            theirs, peer_mib = peer.get(test, (0, math.nan))
            ratio = row["tok_s"] / theirs if theirs else math.nan
            missed = {
                f"{load.bars[test]} x the {'first backend' if first else 'peer'}": ratio
                < load.bars[test]
                or (test in peer and not theirs),
                f"{load.hits:.0%} hits": row["test"] == "tg" and cache.get("hits", 0) < load.hits,
                "the rate without the cache": test in rival and row["tok_s"] < rival[test]["tok_s"],
                "the limit": ours.peak_mib > load.gib * 1024,
                "one host copy": host > MOST_HOST_RATIO,
            }
            figures = [row["tok_s"], theirs or math.nan, ratio]
            figures += [
                rival.get(test, {}).get("tok_s", math.nan),
                cache.get("first_tok_s", math.nan),
            ]
            figures += [100 * cache.get(key, math.nan) for key in ("hits", "cpu_uses", "uploads")]
            figures += [cache.get(key, math.nan) for key in ("cpu_gb_s", "bus_gb_s")]
            figures += [ours.peak_mib, peer_mib, host, seconds]
            cells = [
                "" if math.isnan(x) else f"{x:.{2 if x < 10 else 1 if x < 100 else 0}f}"
                for x in figures
            ]
            short = ", ".join(bar for bar, is_missed in missed.items() if is_missed)
            print("", name, load.routing, load.gib, test, *cells, short, "", sep=" | ", flush=True)
            yield not short


def measure(args: argparse.Namespace, flags: list[str], part: str, folder: Path) -> Iterator[bool]:
    name, loads = PARTS[part]
    bench, routed = Bench(args, flags, folder / "model.gguf"), None
    if name in synth_routed.SHAPES:
        shape = synth_routed.SHAPES[name]
        shape = synth_routed.shrunk(shape) if args.rehearse else shape
        routed = synth_routed.RoutedFile.write(shape, bench.model, loads[0].routing)
    else:
        synth_drafted.preset(name, args.rehearse).write(bench.model)
    for load in loads:
        if routed:
            routed.set_routing(load.routing)
        yield from bench.report(name, load)
        if args.second and any(load.bars.values()):
            second = Bench(args, [*flags, "--backend", args.second], bench.model)
            bars = dict.fromkeys(load.bars, SECOND_SHARE)
            yield from second.report(
                f"{name} on {args.second}", replace(load, bars=bars), bench.rates
            )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--part", choices=PARTS, help="default: each")
    add("--zinc", type=Path, default=REPO / "build/bin/zinc")
    add("--peer", type=Path, metavar="PATH/llama-server")
    add(
        "--peer-shares",
        default="0.5",
        metavar="F,...",
        help="of its misses for the CPU: %(default)s",
    )
    add(
        "--second",
        metavar="BACKEND",
        help="to time against the first, in the loads that have a peer",
    )
    add("--threads", type=int, default=8, help="for both engines: %(default)s")
    add("--models", type=Path, default=Path("/dev/shm"), metavar="FOLDER", help="needs up to 64 GB")
    add("--rehearse", action="store_true", help="use tiny models, and exit with 0 whatever is slow")
    args, flags = parser.parse_known_args()
    columns = ["Model", "Routing", "GiB", "Test", "Rate", "Peer", "Ratio", "No cache", "First run"]
    columns += ["Hits, %", "CPU, %", "Uploads, %", "RAM, GB/s", "Bus, GB/s", "Peak, MiB"]
    columns += ["The peer's", "Host memory over offloaded", "Seconds", "Short of"]
    print("", *columns, "", sep=" | ")
    print(" |" + "---|" * len(columns))
    reached: list[bool] = []
    try:
        for part in [args.part] if args.part else PARTS:
            with tempfile.TemporaryDirectory(dir=args.models) as folder:
                reached += measure(args, flags, part, Path(folder))
    except (BenchError, OSError) as error:
        sys.exit(str(error))
    return 0 if all(reached) or args.rehearse else 1


if __name__ == "__main__":
    sys.exit(main())
