"""The expert cache and streamed layers, with the real CUDA and HIP modules on the emulator."""

import json
from dataclasses import replace

import pytest

import synth_drafted
from capping import SANITIZED, Capped
from emulation import Emulated
from expert_caching import LAYOUTS, MIXTURES, WAYS, check_cache, check_layouts, small_mixture
from hardware import sampled
from harness import Zinc
from limits import F16_KV_LIMIT
from make_family_goldens import golden_error, tokens_of
from variants import Variant, float64_logits, read_logits, worst_row, write_tokens

MIB = 1 << 20
# The estimates of the bus and the CPU are set so that each gets a share of these small experts.
MANY = "experts_few_rows=4,experts_bus_mb=20000,stream_chunk_kib=200"


def runner(machine, tuning):
    return lambda *args: machine(*args, *machine.flags, "-o", f"{machine.module}.tune={tuning}")


@pytest.mark.parametrize(
    ("chip", "polled"),
    [("sm_89", 1), ("sm_89", 0), sampled(False, "gfx1100", 1), sampled(False, "gfx1201", 0)],
)
def test_steps_of_one_row_leave_their_misses_to_the_cpu(session_zinc, tmp_path, chip, polled):
    run = runner(Emulated(session_zinc, chip), f"experts_polled={polled}")
    shares = check_cache(run, tmp_path, "qwen3moe", 1)
    assert shares["cpu"] > 0.1 and shares["bus"] == pytest.approx(0, abs=0.002)


@pytest.mark.parametrize("architecture", [sampled(x == "qwen3moe", x) for x in MIXTURES])
@pytest.mark.parametrize("tuning", ["", ",experts_prefetch_rows=1", ",allocation_kib=200"])
def test_longer_steps_share_them_with_the_bus(session_zinc, tmp_path, architecture, tuning):
    """Three steps of 8 rows, and then one of 3. The third tuning cuts the pool into slabs."""
    shares = check_cache(
        runner(Emulated(session_zinc, "sm_89"), MANY + tuning), tmp_path, architecture, 8
    )
    assert shares["cpu"] > 0.02 and shares["bus"] > 0.02


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("chip", "layers"),
    [("sm_89", 1), sampled(False, "sm_89", len(LAYOUTS)), sampled(False, "gfx1100", 1)],
)
def test_the_cpus_layout_is_undone(session_zinc, tmp_path, way, chip, layers):
    check_layouts(runner(Emulated(session_zinc, chip), MANY), session_zinc, tmp_path, way, layers)


@pytest.mark.parametrize("pins", [0, 1])
def test_experts_that_cannot_be_pinned_are_read_from_the_file(session_zinc, tmp_path, pins):
    def run(*args):
        done = runner(Emulated(session_zinc, "sm_89", pins=pins), MANY)(*args)
        assert f"the experts of {2 - pins} layers are read from the file" in done.stderr
        return done

    assert check_cache(run, tmp_path, "qwen3moe", 8)["bus"] > 0.02


def test_no_deadline_holds_for_experts_that_may_come_from_the_disk(session_zinc, tmp_path):
    run = runner(Emulated(session_zinc, "sm_89", pins=1), "experts_deadline_ms=0")
    assert check_cache(run, tmp_path, "qwen3moe", 1)["cpu"] > 0.1


@pytest.mark.skipif(SANITIZED, reason="a sanitizer cannot start under a cap")
def test_experts_that_the_ram_cannot_hold_are_read_from_the_file(session_zinc, tmp_path):
    """Pinning must leave 2 GiB free."""
    machine = Emulated(session_zinc, "sm_89")
    capped = Capped(machine.path, machine.env, mib=1900, seconds=100)

    def run(*args):
        done = capped(*args, *machine.flags, "-o", f"cuda.tune={MANY}")
        assert "so they are read from the file" in done.stderr
        return done

    assert check_cache(run, tmp_path, "qwen3moe", 8, says="read from the file, ")["bus"] > 0.02
    check = ["check", tmp_path / "model.gguf", "--no-self-test", "-o", "offload.expert_cache=50"]
    assert "misses will wait for the disk" in capped(*check, *machine.flags).stdout
    sizes = [json.loads(z(*check, "--json", *machine.flags).stdout) for z in (capped, machine)]
    assert sizes[0]["memory"]["host_bytes"] == sizes[1]["memory"]["host_bytes"] > 0


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["nemotron_h_moe", "deepseek2", "inkling2_loop"])
def test_other_families(session_zinc, family_model, tmp_path, name):
    """The first has no gate. The last runs its experts twice, and so gets no cache."""
    machine, out, ids = Emulated(session_zinc, "sm_89"), tmp_path / "logits.f32", tmp_path / "ids"
    ids.write_text(" ".join(tokens_of(name).read_text().split()[:35]))
    flags = ["--tokens", ids, "--out", out, "--chunk", 17, "-o", "offload.expert_cache=50"]
    log = machine("logits", family_model(name), *flags, *machine.flags).stderr
    assert ("caches 50%" in log) == (name != "inkling2_loop")
    assert golden_error(name, read_logits(out, 35)) < F16_KV_LIMIT


def test_drafts_pay_for_their_misses(zinc, tmp_path):
    """A first draft is worth trying, unless many of its experts would come from the RAM."""
    shape = synth_drafted.shrunk(synth_drafted.SHAPES["qwen3.6-35b-a3b-mtp"])
    made = Variant.of_model(replace(shape, layers=8, experts=64, experts_used=2, expert_ff=64))
    made.add_draft_layer()
    machine, model = Emulated(zinc, "sm_89", hollow=1), made.write(tmp_path / "model.gguf")

    def rows(percent):
        flags = ["--accept", 1, "--tg", 16, "--runs", 1, "-o", f"offload.expert_cache={percent}"]
        return json.loads(machine("bench", model, "--json", *flags, *machine.flags).stdout)["rows"]

    assert 1 == rows(10) < rows(100) == rows(0)


def test_a_missed_deadline_is_an_error(session_zinc, tmp_path):
    machine = Emulated(session_zinc, "sm_89")
    flags = ["--tokens", write_tokens(tmp_path, 27), "--out", tmp_path / "out", "--chunk", 1]
    flags += ["-o", "offload.expert_cache=50", "-o", "cuda.tune=experts_deadline_ms=0"]
    says = machine.error("logits", small_mixture(tmp_path), *flags, *machine.flags)
    assert "the GPU waited 0 ms for the CPU" in says and not (tmp_path / "out").exists()


@pytest.mark.parametrize("chunk", [1, 20])
def test_a_device_that_is_lost_ends_the_run(zinc, tmp_path, chunk):
    machine = Emulated(zinc, "sm_89", hollow=1, steps=3)
    flags = ["--tokens", write_tokens(tmp_path, 27), "--out", tmp_path / "out", "--chunk", chunk]
    flags += ["-o", "offload.expert_cache=50", *machine.flags]
    assert "the device is lost" in machine.error("logits", small_mixture(tmp_path), *flags)


class Fit:
    """Limits are given by how much they fall short of what the whole model needs."""

    def __init__(self, zinc: Zinc, model):
        self.machine, self.model = Emulated(zinc, "sm_89", hollow=1), model
        self.whole = 0
        memory = self(-(1 << 32))
        self.whole = memory["required_bytes"] + memory["runtime_reserve_bytes"]
        self.weights = memory["weights_bytes"]

    def __call__(self, short_by, *settings):
        flags = ["--parallel", 1, "-c", 64, "--no-self-test", "--vram-limit", self.whole - short_by]
        flags += [x for s in ["scheduler.step_tokens=32", *settings] for x in ("-o", s)]
        done = self.machine("check", self.model, "--json", *self.machine.flags, *flags)
        memory = json.loads(done.stdout)["memory"]
        assert memory["total_bytes"] + memory["runtime_reserve_bytes"] <= self.whole - short_by
        return memory


def test_the_fit_gives_the_cache_what_is_left(zinc, tmp_path):
    """Each of 8 layers has 6 MiB of experts."""
    made = Variant.of("qwen3moe", layers=8, experts=32, experts_used=2, expert_ff=128)
    fit = Fit(zinc, made.write(tmp_path / "model.gguf"))
    assert fit(0)["expert_cache_bytes"] == fit(0)["host_bytes"] == 0
    half = fit(20 * MIB)
    assert (half["host_expert_layers"], half["host_bytes"]) == (8, 48 * MIB)
    assert 12 * MIB < half["expert_cache_bytes"] < 28 * MIB
    assert fit(21 * MIB)["expert_cache_bytes"] == half["expert_cache_bytes"] - MIB
    assert 2 <= fit(MIB, "cuda.tune=stream_chunk_kib=192")["host_expert_layers"] <= 4
    for setting in ["offload.expert_cache=0", "offload.stream_tokens=0", "offload.expert_layers=8"]:
        plain = fit(20 * MIB, setting)
        assert plain["expert_cache_bytes"] == 0 and plain["host_expert_layers"] >= 4


@pytest.mark.parametrize(
    ("short_by", "says", "pins"),
    [
        (0.25, "the feed-forward blocks of", 999),
        (0.8, "whole layer", 999),
        (0.8, "whole layer", 12),
    ],
)
def test_a_dense_model_streams_its_prompts(zinc, session_zinc, tmp_path, short_by, says, pins):
    """Three steps of 8 rows stream, and the CPU takes its part of the last. Threads copy what the
    driver will not pin."""
    model = Variant.of("qwen3", layers=12, ff=256).write(tmp_path / "model.gguf")
    machine, tokens, out = (
        Emulated(session_zinc, "sm_89", pins=pins),
        write_tokens(tmp_path, 25),
        tmp_path / "out",
    )
    settings = ["-o", "offload.stream_tokens=8", "-o", "scheduler.step_tokens=8"]
    flags = ["--json", "--no-self-test", "--parallel", 1, "-c", 25, *settings, *machine.flags]
    memory = json.loads(machine("check", model, *flags).stdout)["memory"]
    limit = memory["required_bytes"] + memory["runtime_reserve_bytes"]
    limit -= int(short_by * memory["weights_bytes"])
    flags = ["--tokens", tokens, "--out", out, "--chunk", 8, "--vram-limit", limit, "--debug"]
    log = machine("logits", model, *flags, *settings, *machine.flags).stderr
    assert says in log and "streamed in steps of 8" in log and "3 x 8 tokens" in log
    assert "straight from the CPU's copy" in log and ("threads copied" in log) == (pins == 12)
    assert worst_row(read_logits(out, 25), float64_logits(model, tokens)) < F16_KV_LIMIT
