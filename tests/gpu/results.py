"""The results of a pack's shards: state.json to resume from, summary.md, and log.txt."""

import json
import re
import threading
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from pack_format import STATE, VERSION, Manifest

MOST_LOG_CHARACTERS = 400_000  # for one shard
MOST_NOTES = 12


@dataclass
class Result:
    passed: bool
    seconds: float
    device: str
    notes: list[str]
    finished: float


def notes_of(log: str, passed: bool) -> list[str]:
    """The lines of a shard's output that belong in the summary."""
    rows = re.findall(r"^\|.*", log, re.M)
    notes = re.findall(r"^measured: (.*)", log, re.M)[:MOST_NOTES]
    notes += re.findall(r"^(?:FAIL|FAILED|ERROR|SKIPPED|SLOW) .{0,200}", log, re.M)[:MOST_NOTES]
    if counts := re.findall(r"^(\d+) passed, (\d+) failed, (\d+) skipped$", log, re.M):
        totals = (sum(map(int, column)) for column in zip(*counts, strict=True))
        notes.append("cases: {} passed, {} failed, {} declined".format(*totals))
    last = log.strip().splitlines()[-1:]
    # The last line of a table that was printed whole says nothing of the outcome.
    if not rows or not (passed or last[0].startswith("- ")):
        notes += last
    return rows + notes


def read_state(path: Path, digest: str) -> dict[str, Result]:
    if not path.exists():
        return {}
    try:
        state = json.loads(path.read_text())
        if (state["version"], state["digest"]) == (VERSION, digest):
            return {name: Result(**fields) for name, fields in state["results"].items()}
    except (ValueError, KeyError, TypeError) as error:
        raise SystemExit(f"{path} is damaged ({error!r}); delete it to start again") from error
    print(f"{path} belongs to another pack, so its results do not count")
    return {}


class Results:
    """Any thread may record a result. Each one is on disk before record() returns."""

    def __init__(self, manifest: Manifest, pack: Path, out: Path | None) -> None:
        self.manifest, self.out, self.lock = manifest, out, threading.Lock()
        states = [read_state(x / STATE, manifest.digest) for x in {pack, out or pack}]
        found = [item for state in states for item in state.items()]
        self.by_name = dict(sorted(found, key=lambda item: item[1].finished))

    def log(self, name: str, text: str) -> None:
        assert self.out
        if len(text) > MOST_LOG_CHARACTERS:
            half = MOST_LOG_CHARACTERS // 2
            text = f"{text[:half]}\n[{len(text) - 2 * half} characters left out]\n{text[-half:]}"
        with self.lock, (self.out / "log.txt").open("a", encoding="utf-8") as file:
            file.write(f"\n======== {name}\n{text}")

    def record(self, name: str, passed: bool, seconds: float, device: str, log: str) -> None:
        result = Result(passed, round(seconds, 1), device, notes_of(log, passed), time.time())
        with self.lock:
            self.by_name[name] = result
            print(f"{'ok  ' if passed else 'FAIL'} {name}, {seconds:.0f} s")
            print("".join(f"       {note}\n" for note in result.notes if is_news(note)), end="")
        self.save()

    def save(self) -> None:
        assert self.out
        with self.lock:
            results = {name: asdict(result) for name, result in self.by_name.items()}
            state = {"version": VERSION, "digest": self.manifest.digest, "results": results}
            partial = self.out / f"{STATE}.partial"
            partial.write_text(json.dumps(state, indent=1))
            partial.rename(self.out / STATE)
            (self.out / "summary.md").write_text(self.summary(), encoding="utf-8")

    def summary(self) -> str:
        lines = [f"# Pack {self.manifest.digest}: {self.manifest.title}"]
        for name, r in sorted(self.by_name.items()):
            lines += ["", f"## {name}: {'passed' if r.passed else 'FAILED'}", ""]
            lines += [f"{r.seconds:.0f} s on {r.device}", ""]
            lines += [note if note.startswith("|") else f"- {note}" for note in r.notes]
        return "\n".join(lines) + "\n"


def is_news(note: str) -> bool:
    """A terminal is spared the headings of each table."""
    return not note.startswith(("| Backend ", "| Curve ", "|---"))
