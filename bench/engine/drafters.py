#!/usr/bin/env python3
"""Time decoding with full-size random drafters and a forced acceptance, against plain decoding.

Each row is timed by `zinc bench`, through zinc's server and, with --peer, through llama.cpp's. Each
model is generated into --models once for all backends. Other flags go to zinc. The exit status is 1
if a row is short of its bar. Nothing else should be using the machine.
"""

import argparse
import contextlib
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from rates import BenchError, json_lines, run

REPO = Path(__file__).resolve().parents[2]
sys.path += [str(REPO / "tests/models"), str(REPO / "bench/serve")]

from peers import post, serving  # noqa: E402

import synth_drafted  # noqa: E402

WARM_UP_TOKENS = 96


@dataclass(frozen=True)
class Row:
    model: str
    drafter: str  # empty for the model's own MTP layer
    accept: float
    bar: float  # times the plain rate
    vulkan_bar: float
    drafts: int  # of a round, where the acceptance is over 1
    peer_type: str = ""  # llama.cpp's name for the drafter, if it is to be timed
    peer_bar: float = 0  # times its rate, on CUDA

    @property
    def kind(self) -> str:
        return "right" if self.accept > 1 else "wrong"


ROWS = [
    Row("qwen3.8-27b", "dflash2-qwen3.8-27b", 3.6, 2.4, 2.0, 7, "draft-dflash2", peer_bar=2.0),
    Row("qwen3.8-27b", "dflash2-qwen3.8-27b", 1, 0.95, 0.95, 7),
    Row("qwen3.6-35b-a3b-mtp", "", 2.8, 1.5, 1.5, 3, "draft-mtp"),
    Row("qwen3.6-35b-a3b-mtp", "", 1, 0.95, 0.95, 3),
]
MODELS = list(dict.fromkeys(row.model for row in ROWS))


def ask(port: int, count: int = WARM_UP_TOKENS) -> float:
    """Every server gets the same request, which is timed by the client from end to end."""
    body = {"prompt": [1, 2], "ignore_eos": True, "temperature": 1, "seed": 1, "max_tokens": count}
    seconds, usage = post(port, "/v1/completions", body)
    if usage["completion_tokens"] < count:
        raise BenchError(f"a server gave {usage['completion_tokens']} of {count} tokens")
    return float(usage["completion_tokens"] / seconds)


def served_rates(commands: list[list[object]], tokens: int) -> list[float]:
    """The servers load and warm up together, and are then timed one at a time."""
    with contextlib.ExitStack() as servers:

        def start(command: list[object]) -> int:
            return servers.enter_context(serving([*map(str, command), "--port", "{port}"], ask))

        with ThreadPoolExecutor() as pool:
            ports = list(pool.map(start, commands))
        return [ask(port, tokens) for port in ports]


@dataclass
class Timer:
    """Times the rows of one model on one backend."""

    args: argparse.Namespace
    flags: list[str]
    folder: Path
    model: str
    backend: str

    def zinc(self, command: str, row: Row | None = None) -> list[object]:
        words = [self.args.zinc, command, self.folder / self.model, "--backend", self.backend]
        if row and row.drafter:
            words += ["--draft", self.folder / row.drafter]
        if row and row.accept > 1:
            words += ["-o", f"speculation.draft_tokens={row.drafts}"]
        return words + self.flags

    def bench(self, row: Row | None = None) -> dict[str, float]:
        flags = ["--accept", row.accept] if row else ["--pp", 0]
        flags += ["--json", "--tg", self.args.tg, "--runs", self.args.runs]
        return json_lines(run(*self.zinc("bench", row), *flags).stdout)[0]

    def server(self, row: Row) -> list[object]:
        flags = ["-o", f"speculation.timing_only_accept={row.accept}", "-c", self.args.tg + 512]
        return [*self.zinc("serve", row), *flags]

    def peer(self, row: Row) -> list[object]:
        command = [self.args.peer, "-m", self.folder / self.model, "-np", 1, "-fa", "on"]
        command += ["-md", self.folder / row.drafter] if row.drafter else []
        command += ["--spec-type", row.peer_type, "--spec-draft-n-max", row.drafts]
        command += ["--spec-synth-len", row.accept, "-c", self.args.tg + 512, "-fit", "off"]
        if self.backend == "cpu":
            command += ["-dev", "none", "-t", 1] if self.args.rehearse else ["-dev", "none"]
        else:
            device = {"cuda": "CUDA0", "hip": "ROCm0", "vulkan": "Vulkan0"}[self.backend]
            command += ["-dev", device, "-ngl", 99, "-ngld", 99]
        return [*command, *self.args.peer_flag]

    def print_row(self, row: Row, how: str, rate: float, base: float, bar: float) -> bool:
        names = f"| {self.model} | {self.backend} | {row.drafter or 'MTP'} | {row.accept} | {how} |"
        verdict = f"{bar or ''}{' **short**' * (rate / base < bar)}"
        print(f"{names} {rate:.0f} | {base:.0f} | {rate / base:.2f} | {verdict} |", flush=True)
        return rate / base >= bar

    def measure(self) -> Iterator[bool]:
        """Prints each row, and says whether it has reached its bar. The plain run comes first and
        alone, since it is the one that tunes the kernels."""
        plain, ways = self.bench()["tok_s"], self.args.by.split(",")
        bars = {
            row: row.vulkan_bar if self.backend == "vulkan" else row.bar
            for row in ROWS
            if row.model == self.model and self.args.rows in ("all", row.kind)
        }
        for row in bars if "bench" in ways else []:
            got = self.bench(row)
            cost = got["round_ms"] * plain / 1000
            how = f"bench: {got['accept']:.2f} tokens for {cost:.2f} steps"
            yield self.print_row(row, how, got["tok_s"], plain, bars[row])
        if "server" not in ways:
            return
        has_peer = self.args.peer and self.backend in self.args.peer_on.split(",")
        matched = [row for row in bars if has_peer and row.peer_type]
        rates = served_rates([*map(self.server, bars), *map(self.peer, matched)], self.args.tg)
        served = dict(zip(bars, rates, strict=False))
        for row, rate in served.items():
            yield self.print_row(row, "server", rate, plain, bars[row])
        for row, rate in zip(matched, rates[len(bars) :], strict=True):
            bar = row.peer_bar * (self.backend == "cuda")
            yield self.print_row(row, "server, to llama.cpp's", served[row], rate, bar)


@contextlib.contextmanager
def generated(args: argparse.Namespace, model: str) -> Iterator[Path]:
    """Yields a folder that has the model and its drafters."""
    with tempfile.TemporaryDirectory(dir=args.models) as temporary:
        folder = args.models if args.keep else Path(temporary)

        def write(name: str) -> None:
            if not (folder / name).exists():
                made = synth_drafted.preset(name, args.rehearse).write(Path(temporary, name))
                made.rename(folder / name)

        with ThreadPoolExecutor() as pool:
            drafters = {row.drafter for row in ROWS if row.model == model and row.drafter}
            list(pool.map(write, [model, *drafters]))
        yield folder


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--model", choices=MODELS, help="default: each")
    add("--backend", default="cuda", metavar="NAME,...", help="default: %(default)s")
    add("--zinc", type=Path, default=REPO / "build/bin/zinc")
    add("--peer", type=Path, metavar="PATH/llama-server")
    add("--peer-on", default="cuda", metavar="NAME,...", help="its backends: %(default)s")
    add("--peer-flag", action="append", default=[], metavar="WORD", help="one more for it")
    add("--models", type=Path, default=Path("/dev/shm"), metavar="FOLDER", help="needs 23 GB")
    add("--keep", action="store_true", help="leave the models there, and use any that are there")
    add("--by", default="bench,server", metavar="WAY,...", help="how to time: %(default)s")
    add("--rows", choices=["all", "right", "wrong"], default="all", help="by their drafts")
    add("--tg", type=int, default=512, help="tokens of each run: %(default)s")
    add("--runs", type=int, default=1, help="of `zinc bench`, after one to warm up: %(default)s")
    add("--rehearse", action="store_true", help="use tiny models, and exit with 0 whatever is slow")
    args, flags = parser.parse_known_args()
    print("| Model | Backend | Drafter | Tokens a round | Timed | Rate | Against | Ratio | Bar |")
    print("|---|---|---|---:|---|---:|---:|---:|---|")
    reached: list[bool] = []
    failed = False
    for model in [args.model] if args.model else MODELS:
        with generated(args, model) as folder:
            for backend in args.backend.split(","):
                try:
                    reached += Timer(args, flags, folder, model, backend).measure()
                except (BenchError, OSError, SystemExit) as error:
                    print(f"{model} on {backend}: {error}", file=sys.stderr)
                    failed = True
    return 1 if failed or not (all(reached) or args.rehearse) else 0


if __name__ == "__main__":
    sys.exit(main())
