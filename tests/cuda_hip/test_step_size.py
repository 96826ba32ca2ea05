"""A mixture of experts reads prompts in longer steps, where a GPU has memory to spare."""

import json
import re
from dataclasses import replace

import pytest

import synth_gguf as synth
from emulation import Emulated
from variants import write_hollow

PROMPT = 8192
USUAL = ["-o", "scheduler.step_tokens=2048"]


def mixture(folder, experts):
    shape = replace(
        synth.PRESETS["qwen3.6-35b-a3b"],
        layers=1,
        period=1,
        vocab=2048,
        embd=512,
        expert_ff=256,
        experts=experts,
    )
    return write_hollow(shape, folder / "model.gguf")


def steps(machine, model, *flags):
    flags = [*machine.flags, "--pp", PROMPT, "--tg", 0, "--runs", 1, "--profile", *flags]
    log = machine("bench", model, *flags).stderr
    return int(re.search(rf"prefill: {PROMPT} tokens in (\d+) step", log)[1])


def memory(machine, model, *flags):
    flags = [*machine.flags, "--json", "--no-self-test", "--parallel", 1, *flags]
    return json.loads(machine("check", model, *flags).stdout)["memory"]


# A token chooses 8 experts, and each should have 256 rows.
@pytest.mark.parametrize(
    ("experts", "flags", "expected"), [(256, [], 1), (128, [], 2), (64, [], 4), (256, USUAL, 4)]
)
def test_steps_grow_until_experts_have_enough_rows(zinc, tmp_path, experts, flags, expected):
    machine = Emulated(zinc, "sm_90", hollow=1, mib=80000)
    assert steps(machine, mixture(tmp_path, experts), *flags) == expected


def test_longer_steps_take_at_most_a_quarter_of_the_spare_memory_and_no_context(zinc, tmp_path):
    machine, model = Emulated(zinc, "sm_89", hollow=1, mib=80000), mixture(tmp_path, 256)
    usual, longest = memory(machine, model, *USUAL), memory(machine, model)
    extra = longest["total_bytes"] - usual["total_bytes"]
    assert extra > 0
    least = usual["required_bytes"] + usual["runtime_reserve_bytes"]
    taken = []
    for spare in (-extra // 16, extra // 8, 3 * extra, 6 * extra):
        limit = ["--vram-limit", least + spare]
        own, plain = memory(machine, model, *limit), memory(machine, model, *limit, *USUAL)
        taken.append(own["total_bytes"] - plain["total_bytes"])
        assert taken[-1] <= max(spare, 0) / 4
        for key in ("context_length", "max_context_length", "kv_bytes", "host_bytes"):
            assert own[key] == plain[key], (spare, key)
    assert taken[0] == taken[1] == 0 < taken[2] < taken[3] == extra
