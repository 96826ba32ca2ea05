"""The build's check of what backends and frontends include, on made-up trees."""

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
]


@pytest.mark.parametrize(("part", "folder", "header", "says"), CASES)
def test_includes(tmp_path, part, folder, header, says):
    (tmp_path / part).mkdir(parents=True)
    (tmp_path / part / "a.c").write_text(f'#include "{header}"\n')
    paths = tmp_path / "paths.cmake"
    paths.write_text(f'check_path(a "{tmp_path / part}" "/usr/include;{tmp_path / folder}")\n')
    script = REPO / "cmake/Boundaries.cmake"
    command = ["cmake", f"-DROOT={tmp_path}", f"-DPATHS={paths}", "-P", script]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode != 0) == bool(says) and says in " ".join(done.stderr.split())
