"""bench/engine/drafters.py: its presets' sizes, and a rehearsal on the CPU."""

import re
import subprocess
import sys

import pytest

import synth_drafted
from harness import REPO


@pytest.mark.parametrize(
    ("name", "billions"),
    [("qwen3.8-27b", 27), ("dflash2-qwen3.8-27b", 1.9), ("qwen3.6-35b-a3b-mtp", 35)],
)
def test_a_preset_has_its_published_size(name, billions):
    count = sum(t.count for t in synth_drafted.preset(name).tensors)
    assert count == pytest.approx(billions * 1e9, rel=0.03)


def test_a_rehearsal_times_every_row(zinc, tmp_path):
    command = [sys.executable, REPO / "bench/engine/drafters.py", "--zinc", zinc.path, "--rehearse"]
    command += ["--backend", "cpu", "-t", "1", "--models", tmp_path, "--tg", "60"]
    done = subprocess.run(command, env=zinc.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    accepted = [float(mean) for mean in re.findall(r"bench: (\S+) tokens", done.stdout)]
    assert done.stdout.count("| server |") == 4
    assert accepted == pytest.approx([3.6, 1, 2.8, 1], abs=0.15)
