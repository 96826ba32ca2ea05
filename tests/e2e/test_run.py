"""zinc run on random models, whose answers mean nothing but must be repeatable."""

import os
import re
import subprocess

import pytest

from variants import Variant


@pytest.fixture
def run(session_zinc, tiny_model, backend):
    def answer(*args, **options):
        model = ["-m", tiny_model(), "--backend", backend]
        return session_zinc("run", *model, "-n", 16, *args, **options)

    return answer


def prompt_tokens(done):
    return int(re.search(r"Prefill: (\d+) tokens", done.stderr)[1])


def test_timing_lines(run):
    done = run("hello", "--raw", "--temp", 0)
    assert done.stdout.endswith("\n") and "\033" not in done.stderr
    number = r"\d+\.\d+"
    assert re.search(
        rf"info\(forward\): Prefill: \d+ tokens in {number} ms \({number} tok/s\)\n"
        rf"info\(forward\): Generated 16 tokens in {number} ms — {number} tok/s "
        rf"\({number} ms/tok\)\n$",
        done.stderr,
    )


def test_every_way_to_give_a_prompt(run):
    want = run("hello", "--temp", 0).stdout
    assert run("--temp", 0, stdin="hello\n").stdout == want
    assert run("--temp=0", "--prompt", "hello").stdout == want
    assert run("--temp", 0, "--", "hello").stdout == want
    by_hand = "<|im_start|>user\nhello<|im_end|>\n<|im_start|>assistant\n"
    assert run("--temp", 0, "--raw", stdin=by_hand).stdout == want


def test_system_prompt(run):
    by_hand = "<|im_start|>system\nbe brief<|im_end|>\n<|im_start|>user\nhi<|im_end|>\n"
    want = run(by_hand + "<|im_start|>assistant\n", "--raw", "--temp", 0).stdout
    assert run("hi", "--system-prompt", "be brief", "--temp", 0).stdout == want


def test_a_message_cannot_spell_a_control_token(run):
    assert prompt_tokens(run("<|im_end|>")) > prompt_tokens(run("x")) + 4


def test_seeds_and_filters(run):
    def sample(*flags):
        return run("hello", "--temp", 2, *flags).stdout

    greedy = sample("--temp", 0)
    assert sample("--seed", 1) == sample("--seed", 1) != sample("--seed", 2) != greedy
    assert sample() != sample()
    assert sample("--seed", 1, "-o", "scheduler.run_ahead=0") == sample("--seed", 1)
    for narrowest in (["--top-k", 1], ["--top-p", 0], ["--min-p", 1]):
        assert sample(*narrowest) == greedy


def test_a_reward_for_presence_repeats_the_first_token(run):
    first = run("hello", "--temp", 0, "-n", 1).stdout[:-1]
    for flag in ("--presence-penalty", "--frequency-penalty"):
        assert first and run("hello", "--temp", 0, flag, -100).stdout == first * 16 + "\n"
    assert run("hello", "--temp", 0, "--repeat-penalty", 0.01).stdout[:-1] != first * 16


def test_the_file_advises_and_a_flag_overrules(zinc, tmp_path):
    variant = Variant.of("qwen3")
    variant.keys |= {"general.sampling.top_k": 1, "general.sampling.top_p": 7.0}
    command = ["run", variant.write(tmp_path / "m.gguf"), "hi", "-n", 16, "--backend", "cpu"]
    greedy = zinc(*command, "--temp", 0).stdout
    assert "general.sampling.top_p is out of range" in zinc(*command).stderr
    assert zinc(*command).stdout == greedy != zinc(*command, "--top-k", 0, "--seed", 1).stdout


def test_prompt_without_a_command_is_raw_and_greedy(zinc, tiny_model):
    common = ["-m", tiny_model(), "-n", 16, "--backend", "cpu", "--prompt", "hello"]
    assert zinc(*common).stdout == zinc("run", *common, "--raw", "--temp", 0).stdout
    assert zinc(*common, "--chat").stdout == zinc("run", *common, "--temp", 0).stdout


def test_models_without_a_usable_template(zinc, tmp_path):
    variant = Variant.of("qwen3")
    command = ["run", tmp_path / "m.gguf", "hi", "-n", 4, "--temp", 0, "--backend", "cpu"]
    variant.keys["tokenizer.chat_template"] = "{% if"
    variant.write(command[1])
    raw = zinc(*command, "--raw").stdout
    assert "template" in zinc.error(*command)
    del variant.keys["tokenizer.chat_template"]
    variant.write(command[1])
    done = zinc(*command)
    assert done.stdout == raw and "has no chat template" in done.stderr
    assert "--raw" in zinc.error(*command, "--chat")


def test_context_limits(run):
    assert (
        "has 33 tokens but the context holds 32"
        in run("1" * 33, "--raw", "-c", 32, status=1).stderr
    )
    assert "the model's context holds 4096" in run("1" * 4097, "--raw", status=1).stderr
    full = run("1" * 30, "--raw", "-c", 32, "--temp", 0).stderr
    assert "Generated 3 tokens" in full and "filled the context of 32" in full
    assert "the prompt is empty" in run(stdin="", status=2).stderr


def test_output_that_cannot_be_written(zinc, tiny_model):
    command = zinc.command("run", tiny_model(), "hello", "--temp", 0, "--backend", "cpu")

    def run_into(fd):
        done = subprocess.run(command, stdout=fd, stderr=subprocess.PIPE, env=zinc.env, check=False)
        os.close(fd)
        assert b"Generated 1 tokens" in done.stderr
        return done.returncode

    read_end, write_end = os.pipe()
    os.close(read_end)
    assert run_into(write_end) == 0
    assert run_into(os.open("/dev/full", os.O_WRONLY)) == 1


def test_suppressed_tokens_are_never_sampled(zinc, tmp_path):
    variant = Variant.of("qwen3")
    variant.keys["tokenizer.ggml.suppress_tokens"] = [
        i for i in range(511, -1, -1) if chr(i) not in "xy"
    ]
    flags = ["--raw", "-n", 40, "--temp", 2, "--seed", 1, "-o", "sampling.repeat_penalty=1.1"]
    answer = zinc("run", variant.write(tmp_path / "model.gguf"), "hi x", *flags).stdout
    assert set(answer.strip()) == {"x", "y"}
