#!/usr/bin/env python3
"""Measure every row of bars.toml, and print the tables of docs/performance.md.

Models are generated into --models and removed again, unless they are already there. The exit status
is 1 if a row fails, misses its bar, or is over 3% slower than with --baseline. Nothing else
should be using the machine.
"""

import argparse
import json
import re
import sys
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import chart
import footprint
from rates import (
    DEFAULT_QUANT,
    BenchError,
    Rows,
    Test,
    is_slower,
    peer_version,
    run,
    time_both,
    time_peer,
    time_zinc,
)

HERE = Path(__file__).resolve().parent
REPO = HERE.parents[1]
sys.path.insert(0, str(REPO / "tests/models"))

import synth_families  # noqa: E402
import synth_gguf as synth  # noqa: E402

TITLES = {"cuda": "CUDA", "vulkan": "Vulkan"}
FIGURES = ["zinc", "llama.cpp", "Ratio", "Bar", "Of the limit"]
HEADLINE_MODELS = ["qwen3-8b", "qwen3.6-35b-a3b"]
HEADLINE_TESTS = [Test("tg", 128), Test("pp", 2048), Test("tg", 64, batch=8)]
FOOTPRINT_MODEL = "qwen3-8b"
CPU_MODELS = ["qwen3-0.6b", "llama3.2-1b"]
# A mode has a setting of the backend's, and the variables that take the same from llama.cpp.
MODES = {
    "": ("portable=0", []),
    "portable": ("portable=1", ["GGML_VK_DISABLE_COOPMAT2"]),
    "no-matrices": (
        "cooperative_matrix=0",
        ["GGML_VK_DISABLE_COOPMAT", "GGML_VK_DISABLE_COOPMAT2"],
    ),
}


@dataclass
class Report:
    args: argparse.Namespace
    recorded: dict[str, list[Any]]
    facts: dict[str, str] = field(default_factory=dict)
    ratios: list[tuple[str, float]] = field(default_factory=list)
    footnotes: list[str] = field(default_factory=list)
    short: int = 0

    def for_card(self, figures: list[float], device: str) -> float | None:
        known = zip(self.recorded["cards"], figures, strict=True)
        return next((figure for card, figure in known if card in device), None)

    def add_footnote(self, backend: str, what: str, figure: float, most: float) -> None:
        self.short += not figure <= most
        over = ", over" * (not figure <= most)
        self.footnotes.append(f"| {backend} | {what} | {figure:.2f} | {most}{over} |")


@contextmanager
def model_file(folder: Path, preset: str, quant: str = DEFAULT_QUANT) -> Iterator[Path]:
    path = folder / (f"{preset}.gguf" if quant == DEFAULT_QUANT else f"{preset}.{quant}.gguf")
    made = not path.exists()
    try:
        if made:
            run(sys.executable, synth_families.__file__, preset, path, "--quant", quant)
        yield path
    finally:
        if made:
            path.unlink(missing_ok=True)


def share_of_limit(report: Report, preset: str, test: Test, row: dict[str, Any]) -> str:
    """Generation's bytes, or a prompt's matmuls with weights."""
    key = "gb_s" if test.test == "tg" else "tflop_s"
    limit = getattr(report.args, key) or report.for_card(report.recorded[key], row["device"])
    shape = synth_families.PRESETS[preset]
    layers = [tensor for tensor in synth.tensors(shape) if tensor.name.startswith("blk.")]
    used = (
        row["gb_s"]
        if test.test == "tg"
        else synth.token_cost(shape, layers)[1] * row["tok_s"] / 1e12
    )
    return f"{used / limit:.0%}" if limit else ""


def label_of(group: dict[str, Any]) -> str:
    mode = group.get("mode", "").replace("-", " ")
    return TITLES[group["backend"]] + f", {mode}" * bool(mode)


def rows_of(group: dict[str, Any]) -> dict[Test, dict[str, Any]]:
    sizes = [size.name for size in fields(Test)]
    return {Test(**{key: r[key] for key in sizes if key in r}): r for r in group["rows"]}


def row_name(group: dict[str, Any], test: Test | str) -> str:
    """What --only is matched against."""
    return f"{label_of(group)} {group['model']} {test}"


def is_headline(group: dict[str, Any], test: Test) -> bool:
    """Whether the README and the chart show the row."""
    return "mode" not in group and group["model"] in HEADLINE_MODELS and test in HEADLINE_TESTS


def wanted_rows(args: argparse.Namespace, group: dict[str, Any]) -> dict[Test, dict[str, Any]]:
    rows = rows_of(group).items()
    return {test: row for test, row in rows if re.search(args.only, row_name(group, test))}


def wants_footprint(args: argparse.Namespace, group: dict[str, Any]) -> bool:
    return group.get("footprint", False) and bool(re.search(args.only, row_name(group, "start-up")))


def against_baseline(report: Report, row: dict[str, Any], old: dict[str, Any]) -> list[str]:
    slower = is_slower(row, old)
    report.short += slower
    return [f"{old['tok_s']:.0f}", f"{row['tok_s'] / old['tok_s'] - 1:+.1%}" + ", slower" * slower]


def time_group(report: Report, group: dict[str, Any], tests: list[Test]) -> tuple[Rows, Rows, Rows]:
    """Returns the rows of zinc, of the baseline, and of a peer that is given."""
    args, backend = report.args, group["backend"]
    setting, variables = MODES[group.get("mode", "")]
    ours: Rows = {}
    old: Rows = {}
    theirs: Rows = {}
    for quant in dict.fromkeys(test.quant for test in tests):
        own = [test for test in tests if test.quant == quant]
        # A cost is already a ratio within one run, so the others take no part in it.
        rates = [test for test in own if test.verify == 1]
        with model_file(args.models, group["model"], quant) as model:
            bench: list[object] = ["bench", model, "--backend", backend]
            bench += ["-o", f"{backend}.{setting}"]
            if args.baseline:
                new_rows, old_rows = time_both(args.zinc, args.baseline, bench, rates)
                ours, old = ours | new_rows, old | old_rows
            ours |= time_zinc([args.zinc, *bench], [test for test in own if test not in ours])
            if peer := args.peer.get(backend):
                if (fact := f"llama.cpp for {backend}") not in report.facts:
                    report.facts[fact] = peer_version(peer, model)
                env = dict.fromkeys(variables, "1")
                theirs |= {test: {"tok_s": time_peer(peer, model, test, env)} for test in rates}
    return ours, old, theirs


def judge(report: Report, test: Test, bars: dict[str, Any], ours: Rows, ratio: float) -> str:
    """Returns the cell of the row's bar. `ratio` is to llama.cpp, or 0 if that is not known."""
    row, cell, missed = ours[test], "", False
    if "cost" in bars:
        cell, missed = (
            f"costs {row['cost']:.2f}, at most {bars['cost']}",
            row["cost"] > bars["cost"],
        )
    elif "share" in bars:
        share = row["tok_s"] / ours[replace(test, quant=DEFAULT_QUANT)]["tok_s"]
        cell, missed = f"{share:.2f} of Q4_K_M, at least {bars['share']}", share < bars["share"]
    elif "rate" in bars:
        cell, missed = f"{bars['rate']:,} a second", row["tok_s"] < bars["rate"]
    elif "bar" in bars:
        scale = report.for_card(report.recorded["generation_bar"], row["device"])
        bar = bars["bar"] * (scale if scale and test.test == "tg" else 1)
        cell, missed = f"{round(bar, 2)}", 0 < ratio < bar
    report.short += missed
    return cell + ", short" * missed


def measure_group(report: Report, group: dict[str, Any]) -> None:
    label, rows = label_of(group), wanted_rows(report.args, group)
    yardsticks = [replace(test, quant=DEFAULT_QUANT) for test in rows if "share" in rows[test]]
    ours, old, theirs = time_group(report, group, list(dict.fromkeys([*yardsticks, *rows])))
    for test, bars in rows.items():
        row = ours[test]
        is_recorded = any(card in row["device"] for card in report.recorded["cards"])
        peer = theirs[test]["tok_s"] if test in theirs else bars.get("peer", 0) * is_recorded
        ratio = row["tok_s"] / peer if peer else 0
        if ratio and is_headline(group, test):
            report.ratios.append((f"{label}, {group['model']}, {test}", ratio))
        if peer and test not in theirs:
            report.facts["Recorded peer"] = "llama.cpp 1.0 (f5e6915) on an H200"
        cells = [label, group["model"], str(test), f"{row['tok_s']:.0f}"]
        cells += [f"{peer:.0f}", f"{ratio:.2f}"] if peer else ["", ""]
        cells.append(judge(report, test, bars, ours, ratio))
        cells.append(share_of_limit(report, group["model"], test, row))
        if report.args.baseline:
            cells += against_baseline(report, row, old[test]) if test in old else ["", ""]
        print("|", " | ".join(cells), "|", flush=True)


def describe(report: Report, backend: str) -> None:
    checked = json.loads(
        run(report.args.zinc, "check", "--backend", backend, "--no-self-test", "--json").stdout
    )
    report.facts["commit"] = checked["build"]["commit"]
    devices = (c["message"] for c in checked["checks"] if c["name"].startswith(f"{backend} device"))
    report.facts[TITLES[backend]] = "; ".join(devices)


def measure_model(report: Report, preset: str, groups: list[dict[str, Any]]) -> None:
    args = report.args
    with model_file(args.models, preset) as model:
        for group in groups:
            measure_group(report, group)
        for backend in (group["backend"] for group in groups if wants_footprint(args, group)):
            for what, figure, most in footprint.measure(args.zinc, model, backend):
                report.add_footnote(TITLES[backend], what, figure, most)
        if preset == FOOTPRINT_MODEL and re.search(args.only, f"CPU {preset} start-up"):
            ratio = footprint.cpu_memory_ratio(args.zinc, model)
            report.add_footnote("CPU", "Host memory over the file's size", ratio, 1.15)


def measure_cpu(args: argparse.Namespace) -> None:
    print("\nOn the CPU:\n")
    for preset in CPU_MODELS:
        with model_file(args.models, preset) as model:
            flags = ["--zinc", args.zinc, "--peer-python", args.peer["cpu"], "-t", args.threads]
            print(run(sys.executable, HERE / "compare_cpu.py", model, *flags).stdout, end="")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--zinc", type=Path, default=REPO / "build/bin/zinc")
    add("--baseline", type=Path, metavar="ZINC", help="another build, to time in turns with it")
    add("--bars", type=Path, default=HERE / "bars.toml", metavar="FILE", help="the rows")
    add("--backends", type=lambda text: text.split(","), default=["cuda", "vulkan"], metavar="A,B")
    add("--models", type=Path, default=Path("/dev/shm"), metavar="FOLDER", help="needs 22 GB")
    add("--only", default="", metavar="REGEX", help="of rows, such as 'CUDA qwen3-8b tg'")
    add(
        "--peer",
        action="append",
        default=[],
        metavar="BACKEND=PATH",
        help="the folder of that backend's llama-bench, or for cpu a Python with llama-cpp-python",
    )
    add("-t", "--threads", type=int, default=2, help="for the CPU's rows")
    add("--gb-s", type=float, help="the card's limit, as bench/kernels/ceilings.py prints it")
    add("--tflop-s", type=float, help="likewise")
    add("--chart", type=Path, metavar="OUT.svg")
    args = parser.parse_args()
    if not all("=" in peer for peer in args.peer) or not set(args.backends) <= set(TITLES):
        parser.error("a peer is BACKEND=PATH, and the backends with rows are cuda and vulkan")
    args.peer = {name: Path(path) for name, path in (peer.split("=", 1) for peer in args.peer)}
    return args


def main() -> None:
    args = parse_arguments()
    bars = tomllib.loads(args.bars.read_text())
    report = Report(args, bars["recorded"])

    def is_wanted(group: dict[str, Any]) -> bool:
        return group["backend"] in args.backends and (
            bool(wanted_rows(args, group)) or wants_footprint(args, group)
        )

    try:
        for backend in args.backends:
            describe(report, backend)
        figures = FIGURES + ["Baseline", "Change"] * bool(args.baseline)
        print("| Backend | Model | Test |", " | ".join(figures), "|")
        print("|---|---|---|" + "---:|" * len(figures))
        for preset, groups in groupby(filter(is_wanted, bars["group"]), lambda g: g["model"]):
            measure_model(report, preset, list(groups))
        if report.footnotes:
            print(f"\n| Backend | {FOOTPRINT_MODEL} | zinc | At most |\n|---|---|---:|---:|")
            print(*report.footnotes, sep="\n")
        if "cpu" in args.peer:
            measure_cpu(args)
    except (BenchError, OSError) as error:
        sys.exit(str(error))
    print("", *(f"- {name}: {fact}" for name, fact in report.facts.items()), sep="\n")
    if args.chart:
        args.chart.write_text(
            chart.draw("zinc's rate over llama.cpp's, on the same card", report.ratios)
        )
    sys.exit(1 if report.short else 0)


if __name__ == "__main__":
    main()
