"""What a GPU module does not list runs on the CPU, and gives the CPU's answer."""

import re

import pytest

from harness import account

GREEDY = ["--raw", "--temp", 0, "-n", 8, "-o", "cpu.reference=1"]
# The number is that of the mock's short list. Llama pairs adjacent elements, and Qwen 2 has biases.
CASES = {
    "attribute": (1, "llama", "f32", "ROPE", "attribute 3 of op 7 is unknown"),
    "operand": (2, "qwen2", "f32", "MATMUL", "input 2 of op 8 is unknown"),
    "type": (3, "qwen3", "q4_k_m", "MATMUL", "there is no kernel for q6_k weights"),
}


@pytest.mark.parametrize("lacking", CASES)
def test_what_only_the_cpu_knows_falls_back(zinc, install, tiny_model, lacking):
    short_list, architecture, quant, op, reason = CASES[lacking]
    install("mock")
    command = ["run", tiny_model(architecture, quant), "hello", *GREEDY]
    done = zinc(*command, "--backend", "mock", "-o", f"mock.lacks={short_list}")
    assert account(done).startswith("mock")
    assert re.search(rf"\d+ {op} nodes? to the CPU.*{reason}", done.stderr), done.stderr
    assert done.stdout == zinc(*command, "--backend", "cpu").stdout


@pytest.mark.parametrize("short_list", [1, 2, 3])
def test_a_model_that_needs_none_of_it_stays_on_the_gpu(zinc, install, tiny_model, short_list):
    install("mock")
    flags = ["--backend", "mock", "-o", f"mock.lacks={short_list}"]
    assert "to the CPU" not in zinc("run", tiny_model("qwen3"), "hello", *GREEDY, *flags).stderr
