"""Runs the zinc executable as a user would, in a home of its own."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

REPO = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("ZINC_TEST_BUILD", REPO / "build")).resolve()
GOLDEN = REPO / "tests/models/golden"
EXHAUSTIVE = os.environ.get("ZINC_TEST_EXHAUSTIVE") == "1"


def golden_tokens(architecture: str = "") -> Path:
    """The ids that the architecture's golden logits are for."""
    own = GOLDEN / f"tokens-{architecture}.txt"
    return own if own.exists() else GOLDEN / "tokens.txt"


@dataclass
class Zinc:
    """Call it with the arguments; it checks the exit status and returns the finished process."""

    path: Path
    env: dict[str, str]

    @classmethod
    def at_home(cls, home: Path) -> "Zinc":
        env = {k: v for k, v in os.environ.items() if not k.startswith(("ZINC_", "HF_"))}
        env |= {"HOME": str(home), "HF_HUB_OFFLINE": "1"}
        env["OLLAMA_MODELS"] = str(home / ".ollama/models")  # and never the system service's
        for kind in ("cache", "config", "data"):
            env[f"XDG_{kind.upper()}_HOME"] = str(home / kind)
        return cls(BUILD / "bin/zinc", env)

    def command(self, *args: object) -> list[str]:
        return [str(self.path), *map(str, args)]

    def __call__(
        self, *args: object, status: int = 0, stdin: str = "", env: dict[str, str] | None = None
    ) -> subprocess.CompletedProcess[str]:
        done = subprocess.run(
            self.command(*args),
            input=stdin,
            env=self.env | (env or {}),
            capture_output=True,
            encoding="utf-8",
            timeout=600,
            check=False,
        )
        assert done.returncode == status, f"exit status {done.returncode}: {done.stderr}"
        return done

    def json(self, *args: object) -> Any:
        return json.loads(self(*args, "--json").stdout)

    def error(self, *args: object, status: int = 1, stdin: str = "") -> str:
        """Expect a failure that ends in one line of error, and return that line."""
        lines = self(*args, status=status, stdin=stdin).stderr.splitlines()
        assert lines and lines[-1].startswith("error(zinc): "), lines
        assert not any(line.startswith("error") for line in lines[:-1]), lines
        return lines[-1]


def read_profile(log: str) -> dict[str, dict[str, dict[str, float]]]:
    """The tables of --profile, by title, kernel and column. A figure that is left out is 0."""
    tables = {}
    for text in log.split("\nProfile of ")[1:]:
        title, heading, *rows = text.splitlines()
        *columns, _ = heading.split()
        cells = [row.split(maxsplit=len(columns)) for row in rows if row.startswith(" ")]
        tables[title] = {
            name: {c: 0 if x == "-" else float(x) for c, x in zip(columns, figures, strict=True)}
            for *figures, name in cells
        }
    return tables


def account(done: subprocess.CompletedProcess[str]) -> str:
    """What a run says of the backend that it chose."""
    (line,) = (x for x in done.stderr.splitlines() if x.startswith("info(backend): using "))
    return line.removeprefix("info(backend): using ")


def mock_module(name: str) -> Path:
    """One of the modules that tests/abi builds."""
    return BUILD / f"tests/modules/libzinc_{name}.so"


def run_sched_tool(zinc: Zinc, name: str, model: Path, backend: str, *args: object) -> str:
    """One of the programs that tests/sched builds. Returns what it prints."""
    command = [BUILD / "tests/sched" / name, model, backend, BUILD / "backends", *args]
    done = subprocess.run(list(map(str, command)), env=zinc.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert ("to the CPU" in done.stderr) == ("mock.decline_op" in args), done.stderr
    return done.stdout
