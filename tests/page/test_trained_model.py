"""The page against SmolLM2, with nothing intercepted."""

import re

import pytest
from playwright.sync_api import expect

STORY = "Write a very long story about a dragon, in twenty chapters."
SOME_WORDS = re.compile(r"(\S+\s+){4}")


@pytest.fixture(scope="module")
def server(browser, start, smollm2):
    return start(smollm2(), "--temp", 0)


def test_an_answer_is_the_one_that_the_openai_client_gets(chat, server):
    question = "What is the capital of Japan?"
    # The page gives no rate for a very quick answer, so its clock moves with each reading.
    chat.page.evaluate("() => { let now = 0; performance.now = () => (now += 100); }")
    chat.ask(question)
    expected = server.chat([{"role": "user", "content": question}], max_tokens=100)
    assert "Tokyo" in expected.choices[0].message.content

    def check():
        expect(chat.questions).to_have_text([question])
        expect(chat.answers).to_have_text([expected.choices[0].message.content])
        facts = rf"\d tok/s · {expected.usage.completion_tokens} tokens · smollm2"
        expect(chat.page.locator(".facts")).to_have_text(re.compile(facts))
        context = f"{expected.usage.total_tokens} / 8,192 context"
        expect(chat.page.locator("#context")).to_have_text(context)

    check()
    chat.page.reload()
    check()


def test_stop_and_reload_end_the_request_and_keep_what_came(chat, server):
    chat.send(STORY)
    expect(chat.answers).to_have_text(SOME_WORDS)
    with chat.page.expect_event("requestfailed"):
        chat.button("Stop").click()
    expect(chat.page.locator(".facts")).to_contain_text("Stopped")
    expect(chat.page.locator("#context")).to_be_visible()
    server.wait_for_load(0)
    stopped = chat.answers.text_content()

    chat.button("Regenerate").click()
    expect(chat.answers).to_have_text(SOME_WORDS)
    seen = chat.answers.text_content()
    chat.page.reload()
    expect(chat.answers).to_contain_text(seen)
    expect(chat.page.locator(".facts")).to_contain_text("Unfinished")
    server.wait_for_load(0)
    chat.button("Previous version").click()
    expect(chat.answers).to_have_text(stopped)


def test_a_reply_that_is_continued_is_the_one_that_was_never_cut(chat, server):
    question = "Why is the sky blue?"
    whole = server.chat([{"role": "user", "content": question}], max_tokens=24)
    chat.configure({"Max tokens": "8"})
    chat.ask(question)
    for total in (16, 24):
        chat.button("Continue").click()
        expect(chat.page.locator(".facts")).to_contain_text(f"{total} tokens")
    expect(chat.answers).to_have_text(whole.choices[0].message.content)


def test_a_script_in_a_reply_is_text(chat):
    alerts = []
    chat.page.on("dialog", lambda dialog: (alerts.append(dialog.message), dialog.dismiss()))
    chat.configure({"Max tokens": "40"})
    chat.ask("Repeat this exactly: <script>alert(1)</script>")
    for _ in range(2):
        expect(chat.answers).to_contain_text("<script>alert(1)")
        expect(chat.page.locator("body script")).to_have_count(0)
        chat.page.reload()
    assert not alerts
