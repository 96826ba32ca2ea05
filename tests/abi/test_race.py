"""The race between an integrated GPU and the CPU. The mock GPU takes no time at all, or over a
minute for the request that the race stands for."""

import json
import re

import pytest

from harness import account

SLOW = ["-o", "small.race_ms=600"]


@pytest.fixture
def bench(zinc, install, tiny_model):
    install("small")
    return lambda *flags, **options: zinc(
        "bench", tiny_model(), "--pp", 1, "--tg", 0, "--runs", 1, "--debug", *flags, **options
    )


def runners(done):
    return re.findall(r"in the race (\w+) took", done.stderr)


def test_a_slower_gpu_comes_after_the_cpu_from_then_on(zinc, bench):
    first, second = bench(*SLOW), bench(*SLOW)
    assert runners(first) == ["small", "cpu"] and runners(second) == []
    for done in (first, second):
        assert re.match(r"cpu on .*; small comes after the CPU, which is [\d.]+ ti", account(done))
        assert "warning" not in done.stderr
    assert json.loads(zinc("check", "--json", *SLOW).stdout)["backend"] == "cpu"
    for choice in (["--backend", "small"], ["-d", 0], ["-o", "backend.tune=0"]):
        done = bench(*SLOW, *choice)
        assert account(done).startswith("small") and runners(done) == []


def test_a_faster_gpu_is_kept_and_a_new_driver_races_again(bench):
    for driver, want in [("1", ["small", "cpu"]), ("1", []), ("2", ["small", "cpu"])]:
        done = bench(env={"MOCK_DRIVER": driver})
        assert account(done).startswith("small") and runners(done) == want


def test_a_discrete_gpu_never_races(bench, install):
    install("mock")
    done = bench("-o", "mock.race_ms=600")
    assert account(done).startswith("mock") and runners(done) == []
