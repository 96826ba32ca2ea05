"""The terminal chat, through a pseudo-terminal."""

import pytest

from harness import mock_module
from terminal import Terminal


@pytest.fixture
def chat(zinc, tiny_model):
    opened = []

    def start(*flags, architecture="qwen2"):
        opened.append(Terminal(zinc, tiny_model(architecture), "--backend", "cpu", *flags))
        return opened[-1]

    yield start
    for terminal in opened:
        terminal.close()


def test_later_turns_read_only_what_is_new(chat):
    terminal = chat("-n", 4)
    assert terminal.say("1" * 150)[0] > 150
    assert terminal.say("2")[0] < 40
    assert terminal.say("3")[0] < 40
    terminal.type("\x04")
    assert terminal.process.wait(30) == 0


@pytest.mark.parametrize("architecture", ["qwen35", "gptoss"])
@pytest.mark.parametrize("system", [[], ["--system-prompt", "0" * 50]], ids=["bare", "system"])
def test_an_answer_that_reads_back_differently_costs_only_itself(chat, architecture, system):
    """A random model's answer is spelt by other tokens once it is history."""
    terminal = chat("-n", 100, *system, architecture=architecture)
    assert terminal.say("1" * 600)[0] > 600
    assert 50 < terminal.say("2")[0] < 300


def test_line_editing(chat, zinc, tiny_model):
    def answer_to(prompt):
        flags = ["-n", 12, "--temp", 0, "--backend", "cpu", "-o", "cpu.reference=1"]
        return zinc("run", tiny_model(), prompt, *flags).stdout.replace("\n", "\r\n")

    terminal = chat("-n", 12, "-o", "cpu.reference=1")
    for keys, meant in [
        ("llo wörlx\x7fd\x01he", "hello wörld"),  # backspace, then Ctrl-A
        ("\x1b[A\x1b[A!", "hello wörld!"),  # up, past /clear
        ("one\\\rtwo", "one\ntwo"),
    ]:
        assert answer_to(meant) in terminal.say(keys)[1]
        terminal.clear()
    terminal.type("/exit\r")
    assert terminal.process.wait(30) == 0


def test_ctrl_c_stops_the_answer_and_not_the_program(chat):
    slow = ["--backend", mock_module("mock"), "-o", "mock.delay_ms=60", "-o", "mock.trace=1"]
    terminal = chat("-n", 1000, *slow)
    assert "Uploading to the mock [####" in terminal.opening
    for _ in range(2):
        terminal.type("hello\r")
        terminal.expect(r"(?s)(wait \d+.*?){3}")
        terminal.type("\x03")
        assert 0 < int(terminal.expect(r"Generated \d+ ").split()[-1]) < 100
        terminal.wait_for_prompt()

    terminal.type("never sent")
    terminal.expect("never sent")
    terminal.wait_until_reading()
    terminal.type("\x03")
    assert "Prefill" not in terminal.wait_for_prompt()
    terminal.type("\x04")
    assert terminal.process.wait(30) == 0


def test_a_full_context_costs_the_oldest_turns_and_not_the_chat(chat):
    terminal = chat("-n", 2, "-c", 200)
    terminal.say("1" * 100)
    terminal.type("2" * 195 + "\r")
    assert "but the context holds 200" in terminal.expect("raise -c") + terminal.wait_for_prompt()
    read, seen = terminal.say("3")
    assert read < 40 and "forgot" not in seen
    assert "forgot the oldest" in terminal.say("4" * 100)[1]
