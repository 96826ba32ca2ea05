"""A cap on memory and processor time, under which zinc must find a limit and refuse."""

import re
from dataclasses import dataclass

from harness import BUILD, Zinc

SANITIZED = bool(
    re.search("ZINC_SANITIZE(_THREADS)?:BOOL=ON", (BUILD / "CMakeCache.txt").read_text())
)


@dataclass
class Capped(Zinc):
    """Files that are only mapped do not count as memory."""

    mib: int = 256
    seconds: int = 20  # many times what a refusal takes

    def command(self, *args: object) -> list[str]:
        if SANITIZED:
            return super().command(*args)  # they cannot start under a cap
        script = f'ulimit -d {self.mib << 10} && ulimit -t {self.seconds} && exec "$@"'
        return ["sh", "-c", script, "sh", *super().command(*args)]
