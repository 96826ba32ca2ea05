"""Times the token masks of constrained decoding: masks.py MODEL.gguf [BUILD_FOLDER]

Each answer is a random walk with a new matcher, so its cache starts empty, as a request's does.
"""

import argparse
import json
import statistics
import subprocess
from pathlib import Path
from typing import Any

STRING = {"type": "string"}


def record(**members: Any) -> dict[str, Any]:
    return {"type": "object", "properties": members, "required": list(members)}


CALL = record(path=STRING, line={"type": "integer"}, mode={"enum": ["read", "write"]})
REQUESTS: dict[str, dict[str, Any]] = {
    "json_object": {"object_only": True},
    "a tool's arguments, JSON": {"schema": CALL},
    "the same, as parameters": {"schema": CALL, "syntax": 1},
    "the same, for Gemma": {"schema": CALL, "syntax": 2},
    "strings with maxLength": {"schema": record(a=STRING | {"maxLength": 200})},
    "a wide pattern": {"schema": record(a=STRING | {"pattern": "^[\\w ]+$"})},
    "the same with maxLength": {
        "schema": record(a=STRING | {"pattern": "^[\\w ]+$", "maxLength": 200})
    },
    "Gemma's free keys": {"object_only": True, "syntax": 2},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("build", nargs="?", type=Path, default=Path("build"))
    args = parser.parse_args()
    lines = "\n".join(json.dumps(request | {"walks": 20}) for request in REQUESTS.values())
    command = [args.build / "tests/grammar/walk", args.model]
    done = subprocess.run(command, input=lines, stdout=subprocess.PIPE, text=True, check=True)
    print(f"{'microseconds':28} {'masks':>6} {'mean':>6} {'median':>6} {'99%':>6}")
    for name, line in zip(REQUESTS, done.stdout.splitlines(), strict=True):
        times = [1e6 * seconds for seconds in json.loads(line)["seconds"]]
        cuts = statistics.quantiles(times, n=100)
        mean = statistics.mean(times)
        print(f"{name:28} {len(times):6} {mean:6.0f} {cuts[49]:6.0f} {cuts[98]:6.0f}")


if __name__ == "__main__":
    main()
