"""A few seconds of tests/soak.py. Only a long run can tell whether memory stays flat."""

import sys

import pytest

import soak


@pytest.mark.skipif(sys.platform != "linux", reason="the soak reads /proc")
def test_a_short_soak(session_zinc, tmp_path):
    counts = soak.soak(session_zinc, tmp_path, seconds=0, n_clients=32, share=64, seed=1)["counts"]
    names = "turn long_prompt tool_call other_api image embed rerank disconnect bad_request "
    names += "experts cache_hits expert_hits drafted_by_model kills"
    assert all(counts[name] > 0 for name in names.split()), counts
    assert counts["loads_by_steady"] > 2 and counts["loads_by_crowded"] > 2


@pytest.mark.parametrize(("name", "step"), [("resident_kib", 200), ("descriptors", 1)])
def test_slow_growth_is_noticed_and_warming_up_is_not(name, step):
    cycles = range(20)
    assert soak.check_flat([{name: step * min(i, 5)} for i in cycles])
    with pytest.raises(AssertionError, match=f"{name} grew"):
        soak.check_flat([{name: step * i} for i in cycles])
