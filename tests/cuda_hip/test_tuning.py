"""The timing of kernels, on a stand-in GPU. Which of them wins there is chance."""

import re

import pytest

from emulation import Emulated

ONE_TOKEN = ["--pp", 1, "--tg", 0, "--debug"]
SMALL = ["-o", "cuda.tune=timed_columns=256,timed_step_ms=1000000", "-o", "backend.tune=1"]
TRIED = re.compile(r"steps of (\d+) with (\S+): (.*)")


def test_the_first_use_times_a_few_kernels_and_rejects_a_wrong_one(zinc, small_model):
    # Only the f16 GEMM has this, and a GeForce starts with the int8 one.
    fault = {"find": "mma_halves(c[i], a[2 * j][i]", "replace": "mma_halves(c[i], a[j][i]"}
    machine = Emulated(zinc, "sm_89", processors=1, **fault)
    command = ["bench", small_model, *ONE_TOKEN, *machine.compiler, *SMALL]
    log = machine(*command).stderr
    assert "using cuda on Emulated GPU 0" in log and "as the best usable device" in log
    outcomes = {choices: outcome for _, choices, outcome in TRIED.findall(log)}
    assert outcomes.pop("gemm_int8=0") == "rejected, as its results differ"
    assert 2 <= len(outcomes) <= 4 and all(" us against " in text for text in outcomes.values())
    assert log.count("ran self-test/dense") == 1 + (" is taken" in log)
    again = machine(*command).stderr
    assert not TRIED.search(again) and "F16_ACCUMULATE" not in again and "self-test" not in again


def test_a_slow_gpu_is_timed_only_when_asked(session_zinc, small_model):
    machine = Emulated(session_zinc, "sm_89")
    flags = [*SMALL, "-o", "cuda.tune=timed_columns=256,timed_step_ms=0"]
    log = machine("bench", small_model, *ONE_TOKEN, *machine.compiler, *flags).stderr
    assert "the rest is left to `zinc tune`" in log and not TRIED.search(log)
    machine.env["EMULATED_HOLLOW"] = "1"
    machine.env["XDG_CACHE_HOME"] += "/hollow"
    assert TRIED.search(machine("tune", *machine.flags, *flags).stderr)


@pytest.mark.parametrize("chip", ["sm_90", "gfx1201"])
def test_the_long_timing_reports_what_later_runs_use(zinc, small_model, chip):
    machine = Emulated(zinc, chip, hollow=1)
    flags = [*machine.flags, *(flag.replace("cuda", machine.module) for flag in SMALL)]
    done = machine("tune", *flags)
    tried = TRIED.findall(done.stderr)
    assert {"1", "16", "512"} <= {rows for rows, _, _ in tried}
    assert any("half_sums" in choices for _, choices, _ in tried) == (chip == "sm_90")
    said = re.fullmatch(rf"{machine.module} on Emulated GPU 0: (.*)\n", done.stdout)[1]
    used = re.findall(
        r"is tuned to (\S+)", machine("bench", small_model, *ONE_TOKEN, *flags).stderr
    )
    assert used == ([] if said == "the defaults are best" else [said])


def test_a_remembered_choice_shapes_the_kernels_unless_it_is_turned_off(zinc, tiny_model):
    """Hollow kernels take no time, except those that the stand-in is told to dawdle over."""
    machine = Emulated(zinc, "sm_89", hollow=1, slow_threads=512)
    assert "matvec_threads=" in machine("tune", *machine.flags, *SMALL).stdout

    small_model = tiny_model("qwen3", "q4_k")

    def threads(*flags):
        log = machine("bench", small_model, *ONE_TOKEN, *machine.flags, *SMALL, "--profile", *flags)
        return set(re.findall(r"matvec.*THREADS=(\d+)", log.stderr))

    assert threads() and "512" not in threads()
    assert threads("-o", "backend.tune=0") == {"512"}
    assert threads("-o", "cuda.tune=timed_columns=256,matvec_threads=512") == {"512"}


def test_the_cost_of_rows_is_measured_once(zinc, tiny_model):
    machine = Emulated(zinc, "sm_89", hollow=1)
    run = ["run", tiny_model("qwen3", "q4_k"), "hi", "-n", 1, "--debug", *machine.flags, *SMALL]

    def costs():
        return re.search(r"16 rows cost (.*) of one", machine(*run).stderr)[1]

    assert costs() == "1.24, 1.56 and 2.20"
    machine("tune", *machine.flags, *SMALL)
    assert costs() == costs() != "1.24, 1.56 and 2.20"


def test_a_choice_that_wins_is_also_timed_on_the_other_row_counts_that_it_changes(zinc):
    machine = Emulated(zinc, "sm_89", hollow=1, slow_threads=512)
    log = machine("tune", *machine.flags, *SMALL).stderr
    winner = re.search(r"(matvec_threads=\S+) is taken", log)[1]
    assert {rows for rows, choices, _ in TRIED.findall(log) if choices == winner} == {"1", "4", "8"}


def test_there_must_be_a_gpu_to_tune(zinc):
    assert "only a GPU's backend has kernels" in zinc.error("tune", "--backend", "cpu")
    machine = Emulated(zinc, "sm_89", hollow=1, mib=100)
    assert "ran out of memory" in machine.error("tune", *machine.flags)
