"""What the model writes, on its way to the client. The models here recite scripts."""

import pytest

from serving import Control, scripted_model

TURNS = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
TEMPLATES = {
    "plain": TURNS + "<|im_start|>",
    "opened": TURNS + "<|im_start|>assistant\n<think>\n ",
    "gemma": TURNS + "{# <|channel> #}<|im_start|>model\n",
    "harmony": TURNS + "{# <|channel|> #}<|im_start|>assistant",
    "mistral": TURNS + "{# [THINK] #}",
}
CHANNEL, MESSAGE = Control("<|channel|>"), Control("<|message|>")
HARMONY = [CHANNEL, "analysis", MESSAGE, "hm\n", Control("<|end|>"), Control("<|start|>")]
HARMONY += [
    "assistant",
    CHANNEL,
    "final",
    MESSAGE,
    "ok",
    Control("<|return|>"),
    Control("<|call|>"),
]
THOUGHT = "<think>\nso.\n\nhm\n</think>\n\nyes. no"

# The template, the tokens, the stops; then the reasoning and the content.
CASES = {
    "text": ("plain", ["\n a", " <think>", "b\n"], None, None, "\n a <think>b\n"),
    "only space": ("plain", [" ", "<th"], None, None, " <th"),
    "split character": ("plain", [b"a\xf0\x9f", b"\x99", b"\x82b"], None, None, "a🙂b"),
    "bad bytes": ("plain", [b"a\xff", b"b\0", b"\xe2\x82"], None, None, "a\ufffdb\0\ufffd"),
    "stop across tokens": ("plain", ["one E", "N", "D two"], "END", None, "one "),
    "stop inside a token": ("plain", ["one, two"], [",", "two"], None, "one"),
    "earliest stop": ("plain", ["xa", "bc", "d"], ["bc", "abcd"], None, "x"),
    "stop behind a false one": ("plain", ["xa", "bc"], ["bc", "abcd"], None, "xa"),
    "false stop": ("plain", ["E", "N", "d E"], "END", None, "ENd E"),
    "thought at once": ("plain", [THOUGHT], ".", "so.\n\nhm", "yes"),
    "thought by letters": ("plain", list(THOUGHT), ".", "so.\n\nhm", "yes"),
    "empty thought": ("plain", ["<think>", "\n\n", "</think>", "\n\n", "ok"], None, None, "ok"),
    "unfinished thought": ("plain", ["<think>", "hm </thi"], None, "hm </thi", ""),
    "opened by the prompt": ("opened", ["hm", "\n", "</think>", "\n\nok"], None, "hm", "ok"),
    "gemma": (
        "gemma",
        [Control("<|channel>"), "thought", "\nhm\n", Control("<channel|>"), "o", "<channel|>k"],
        None,
        "hm",
        "ok",
    ),
    "harmony": ("harmony", HARMONY, None, "hm\n", "ok"),
    "harmony without a header": ("harmony", ["just", " text"], None, None, "just text"),
    "mistral": ("mistral", [Control("[THINK]"), "hm", Control("[/THINK]"), "ok"], None, "hm", "ok"),
}


@pytest.fixture(scope="session")
def recite(serve_shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scripts")
    biases, flags = {}, []
    for name, template in TEMPLATES.items():
        scripts = {case: row[1] for case, row in CASES.items() if row[0] == name}
        starts = scripted_model(folder / name, list(scripts.values()), template)
        biases |= dict(zip(scripts, starts, strict=True))
        flags += ["-o", f"model.{name}.path={folder / name}"]
    server = serve_shared(*flags, "-c", 256)

    def ask(case, **fields):
        name, _, stop, *_ = CASES[case]
        fields = {"max_tokens": 100, "stop": stop} | fields
        return server.chat(model=name, logit_bias=biases[case], **fields)

    return ask


def whole(reply):
    message = reply.choices[0].message.to_dict()
    return message.get("reasoning_content"), message["content"], reply.choices[0].finish_reason


def joined(stream):
    choices = [chunk.choices[0] for chunk in stream]
    deltas = [choice.delta.to_dict() for choice in choices]
    reasoning = "".join(delta.get("reasoning_content", "") for delta in deltas)
    content = "".join(delta.get("content", "") for delta in deltas)
    return reasoning or None, content, choices[-1].finish_reason


@pytest.mark.parametrize("case", CASES)
def test_reply(recite, case):
    want = (*CASES[case][3:], "stop")
    assert whole(recite(case)) == want
    assert joined(recite(case, stream=True)) == want


@pytest.mark.parametrize("case", ["thought by letters", "harmony", "split character"])
def test_a_reply_cut_anywhere_is_the_same_streamed(recite, case):
    for length in range(1, recite(case, stop=None).usage.completion_tokens):
        cut = {"max_tokens": length, "stop": None}
        reply = whole(recite(case, **cut))
        assert reply == joined(recite(case, stream=True, **cut)) and reply[2] == "length"


def test_reasoning_is_counted_within_the_completion(recite):
    usage = recite("opened by the prompt").usage
    assert (usage.completion_tokens, usage.completion_tokens_details.reasoning_tokens) == (5, 3)


def test_the_original_switch_puts_reasoning_in_the_content(recite):
    old = {"extra_body": {"enable_thinking": True}}
    want = (None, "<think>\nhm\n</think>\nok", "stop")
    assert whole(recite("gemma", **old)) == joined(recite("gemma", stream=True, **old)) == want
