"""The build's check of what each part includes, on made-up trees."""

import subprocess

import pytest

from harness import REPO

CASES = [
    ("backends/cpu", "backends/abi", "stdio.h", ""),
    ("backends/cpu", "core/include", "stdio.h", "only through zn_host"),
    ("backends/cpu", ".", "stdio.h", "only through zn_host"),
    ("backends/cpu", "backends/abi", "../../core/quant/quant.h", "leaves its include path"),
    ("frontends/cli", "core/include", "zinc.h", ""),
    ("frontends/cli", "frontends/cli", "args.h", ""),
    ("frontends/cli", "core", "zinc.h", "only public include folders"),
    ("frontends/cli", "frontends/server", "zinc.h", "only public include folders"),
    ("frontends/cli", "core/include", "../base/error.h", "leaves its include path"),
    ("catalog", "core/include", "zinc.h", ""),
    ("catalog", "core", "zinc.h", "only public include folders"),
    ("core/high", "core", "low/a.h", ""),
    ("core/high/inner", "core", "high/a.h", ""),
    ("core/high", "core", "sys/stat.h", ""),
    ("core/low", "core", "high/a.h", "includes from high/, which core/layers.cmake does not"),
    ("core/high", "core", "aside/a.h", "includes from aside/"),
    ("core/low", "core", "../high/a.h", "leaves its include path"),
    ("core/new", "core", "low/a.h", "core/new is missing from core/layers.cmake"),
]
LAYERS = "layer(low)\nlayer(aside)\nlayer(high USES low)\n"


def check(root, layers, paths=""):
    """What the check complains of, or nothing."""
    for name in ("low", "aside", "high"):
        (root / "core" / name).mkdir(parents=True, exist_ok=True)
    (root / "core/layers.cmake").write_text(layers)
    (root / "paths.cmake").write_text(paths)
    script = REPO / "cmake/Boundaries.cmake"
    command = ["cmake", f"-DROOT={root}", f"-DPATHS={root / 'paths.cmake'}", "-P", script]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode != 0) == bool(done.stderr)
    return " ".join(done.stderr.split())


@pytest.mark.parametrize(("part", "folder", "header", "says"), CASES)
def test_includes(tmp_path, part, folder, header, says):
    (tmp_path / part).mkdir(parents=True)
    (tmp_path / part / "a.c").write_text(f'#include "{header}"\n')
    paths = f'check_path(a "{tmp_path / part}" "/usr/include;{tmp_path / folder}")\n'
    complaint = check(tmp_path, LAYERS, paths)
    assert bool(complaint) == bool(says) and says in complaint


def test_the_list_cannot_allow_a_circle(tmp_path):
    assert "must list before it" in check(tmp_path, "layer(low USES high)\nlayer(high USES low)\n")
