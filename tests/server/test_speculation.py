"""Drafts, as a server reports them. tests/sched shows that they change no answer."""

import json

import pytest

from drafter_pairs import write_pair
from serving import CHAT, HELLO, MOCK, small_model
from variants import Variant

BODY = {"messages": HELLO, "max_tokens": 40, "ignore_eos": True, "seed": 1}


@pytest.fixture(scope="session")
def with_mtp(session_dir):
    variant = Variant.of("qwen35", layers=8, period=2, head_dim=64)
    variant.add_draft_layer()
    return variant.write(session_dir / "mtp.gguf")


def test_enable_mtp(serve, with_mtp):
    flags = ["--temp", 100, "--top-k", 0, "--top-p", 1, "--min-p", 0]
    server = serve(with_mtp, "-c", 256, *flags, "-o", "speculation.lookup_history=0")
    health = server("/health").json
    assert health["supports_mtp"] and health["mtp_unavailable_reason"] is None
    on, off = (server(CHAT, BODY | {"enable_mtp": wanted}).json for wanted in (True, False))
    mtp, details = on["mtp"], on["usage"]["completion_tokens_details"]
    assert mtp["requested"] and mtp["enabled"] and mtp["used"] and mtp["fallback_reason"] is None
    assert mtp["drafted"] >= mtp["accepted"] == details["accepted_prediction_tokens"] > 0
    assert details["rejected_prediction_tokens"] == mtp["drafted"] - mtp["accepted"]
    assert server.metric('accepted_tokens_total{drafter="mtp"}') == mtp["accepted"]
    assert not off["mtp"]["enabled"] and off["mtp"]["drafted"] == 0
    assert "mtp" not in server(CHAT, BODY).json
    assert server(CHAT, BODY | {"enable_mtp": True, "stream": True}).events[-2]["mtp"]["used"]


@pytest.mark.parametrize("name", ["mtp-file", "assistant"])
def test_enable_mtp_governs_a_separate_file(serve, tmp_path, name):
    target, drafter = write_pair(tmp_path, name)
    server = serve(target, "-c", 256, "--draft", drafter, "-o", "speculation.lookup=0")
    assert server("/health").json["supports_mtp"]
    on, off = (server(CHAT, BODY | {"enable_mtp": wanted}).json["mtp"] for wanted in (True, False))
    assert on["enabled"] and not off["enabled"] and off["drafted"] == 0


@pytest.mark.parametrize("name", ["mtp-file", "assistant", "dflash", "dflash2", "dspark", "eagle3"])
def test_a_drafter_changes_no_answer_under_a_schema(serve, tmp_path, name):
    """Two answers run together. The mock's rows are cheap enough for a tiny model to draft."""
    target, drafter = write_pair(tmp_path, name)
    schema = {"type": "array", "minItems": 3, "maxItems": 3}
    schema["items"] = {"type": "string", "minLength": 20, "maxLength": 20}
    body = {"messages": HELLO, "n": 2, "seed": 1, "temperature": 100, "top_k": 0, "top_p": 1}
    body |= {"min_p": 0, "response_format": {"type": "json_schema"}}
    body["response_format"]["json_schema"] = {"name": "words", "schema": schema}
    flags = [target, *MOCK, "-c", 512, "-o", "speculation.lookup=0"]
    plain, drafted = (serve(*flags, *more)(CHAT, body).json for more in ([], ["--draft", drafter]))
    assert drafted["choices"] == plain["choices"]
    assert len(json.loads(drafted["choices"][1]["message"]["content"])) == 3
    assert (
        sum(
            drafted["usage"]["completion_tokens_details"][f"{x}_prediction_tokens"]
            for x in ("accepted", "rejected")
        )
        > 0
    )


def test_drafts_that_are_wrong_die_down(serve, with_mtp):
    server = serve(with_mtp, "-c", 256)
    mtp = server(CHAT, BODY | {"enable_mtp": True, "max_tokens": 200, "temperature": 0}).json["mtp"]
    assert 0 < mtp["drafted"] < 40 and mtp["accepted"] < 3


def test_a_drafter_that_is_always_wrong_is_tried_ever_more_rarely(serve, with_mtp):
    server = serve(with_mtp, "-c", 1100, "-o", "speculation.timing_only_accept=1")
    short, long = (
        server(CHAT, BODY | {"enable_mtp": True, "max_tokens": n}).json["mtp"]["cycles"]
        for n in (500, 1000)
    )
    assert 4 < short < 12 and short < long < short + 6


def test_forced_acceptance_is_for_timing_alone(zinc, serve, with_mtp, tmp_path):
    server = serve(with_mtp, "-c", 256, "-o", "speculation.timing_only_accept=2.5")
    mtp = server(CHAT, BODY | {"enable_mtp": True, "max_tokens": 100}).json["mtp"]
    assert mtp["accepted"] / mtp["cycles"] == pytest.approx(1.5, abs=0.1)
    assert server.log.count("answers are nonsense") == 1
    shaped = {"type": "json_schema", "json_schema": {"name": "x", "schema": {"enum": ["abcdefg"]}}}
    reply = server(CHAT, {"messages": HELLO, "response_format": shaped, "seed": 1}).json
    assert json.loads(reply["choices"][0]["message"]["content"]) == "abcdefg"
    (ini := tmp_path / "zinc.ini").write_text("[speculation]\ntiming_only_accept = 2\n")
    done = zinc("run", with_mtp, "hi", "--backend", "cpu", "--config", ini, status=2)
    assert "only from -o" in done.stderr
    flags = ["-o", "speculation.timing_only_accept=2", "-o", "speculation.mtp=0", "-n", 1]
    done = zinc("run", with_mtp, "hi", "--backend", "cpu", *flags)
    assert "does nothing with no drafter" in done.stderr and "nonsense" not in done.stderr


def test_mtp_where_there_is_none(serve, server, with_mtp):
    for other, says in [
        (server, "no MTP layer"),
        (serve(with_mtp, "-o", "speculation.mtp=0"), "off"),
    ]:
        assert says in other(CHAT, BODY | {"enable_mtp": True}).error(400)["message"]
        assert says in other("/health").json["mtp_unavailable_reason"]


def test_a_draft_model(zinc, with_mtp, model, tmp_path):
    flags = ["--backend", "cpu", "-o", "cpu.reference=1", "--temp", 100, "--top-k", 0, "--seed", 1]
    flags += ["--top-p", 1, "--min-p", 0, "-n", 30]
    plain = zinc("run", with_mtp, "hi", *flags, env={"ZINC_MTP": "0"})
    drafted = zinc("run", with_mtp, "hi", *flags, "--draft", model)
    assert plain.stdout == drafted.stdout
    assert "drafts were right" in drafted.stderr and "drafts" not in plain.stderr
    tokens = Variant.of("qwen2").keys["tokenizer.ggml.tokens"]
    tokens[0], tokens[1] = tokens[1], tokens[0]
    other = small_model(tmp_path / "other.gguf", keys={"tokenizer.ggml.tokens": tokens})
    assert "same family" in zinc("run", with_mtp, "hi", *flags, "--draft", other).stderr


def test_drafts_change_nothing_in_echo_dry_and_xtc(serve, with_mtp, model):
    flags = [with_mtp, *MOCK, "-c", 256, "--temp", 100, "--top-k", 0, "--top-p", 1, "--min-p", 0]
    body = {"prompt": [[65 + i * i % 53 for i in range(n)] for n in (150, 2, 66)], "n": 2}
    body |= {"echo": True, "logprobs": 1, "max_tokens": 30, "ignore_eos": True, "seed": 1}
    body |= {"dry_multiplier": 1, "xtc_probability": 0.5, "xtc_threshold": 0.01}
    drafters = (["-o", "speculation.mtp=0", "-o", "speculation.lookup=0"], [], ["--draft", model])
    plain, *drafted = (serve(*flags, *more)("/v1/completions", body).json for more in drafters)
    for reply in drafted:
        assert reply["choices"] == plain["choices"]
        assert reply["usage"]["completion_tokens_details"]["accepted_prediction_tokens"] > 0


def test_drafts_beside_a_cached_prompt_are_not_counted_as_free(serve, smollm2):
    """The second answer comes whole from one step. Only a wrong rate can be so high."""
    server = serve(smollm2(), "--backend", "cpu", "-c", 256, "--temp", 0)
    question = {"role": "user", "content": "What is the capital of Japan?"}
    body = {"model": smollm2().name, "messages": [question], "stream": False}
    server("/api/chat", body)
    steps = server.metric("steps_total")
    again = server("/api/chat", body).json
    assert server.metric("steps_total") - steps == 1 < again["eval_count"]
    assert again["eval_count"] / again["eval_duration"] * 1e9 < 50_000
