"""Attaching files, editing and deleting messages, and making room in a full context."""

import json

import pytest
from playwright.sync_api import expect

from browsing import event
from terminal import Terminal


def sent(chat):
    return [message["content"] for message in chat.requests[-1]["messages"]]


def upload(name, data, kind="text/plain"):
    return {"name": name, "mimeType": kind, "buffer": data}


def converse(chat, *questions):
    for text in questions:
        chat.will_say(text.upper())
        chat.ask(text)


def delete(chat, text):
    article = chat.page.get_by_role("article").filter(has=chat.page.get_by_text(text, exact=True))
    article.get_by_role("button", name="Delete message").click()
    chat.page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    expect(article).to_have_count(0)


def test_files_go_with_a_message(chat, zinc, model, tmp_path):
    files = [
        upload("<b>.md", "\ufeffé\r\n```c\r\n```\r\n".encode()),
        upload("extra.svg", b"<svg/>", "image/svg+xml"),
        upload("photo.jpg", b"\xff" * 2 * 1024**2, "image/jpeg"),
        upload("paper.pdf", b"%PDF-1.4", "application/pdf"),
        upload("latin.txt", "é".encode("latin-1")),
        upload("wide.txt", "a".encode("utf-16-le")),
        upload("long.txt", b"x" * (1024**2 + 1)),
    ]
    with chat.page.expect_file_chooser() as chooser:
        chat.button("Attach files").click()
    chooser.value.set_files(files)
    for says in (
        "latin.txt is not attached: it is not UTF-8",
        "wide.txt is not attached: it is not UTF-8",
        "long.txt is not attached: it is over 1.00",
        "photo.jpg is not attached: this model reads only text",
        "paper.pdf is not attached: it is not plain text",
    ):
        expect(chat.notices).to_contain_text(says)
    expect(chat.button("Remove extra.svg")).to_be_visible()
    chat.page.reload()
    chat.button("Remove extra.svg").click()
    dropped = chat.page.evaluate_handle(
        "() => { const d = new DataTransfer(); d.items.add(new File(['b'], 'b.txt')); return d }"
    )
    chat.page.dispatch_event("main", "drop", {"dataTransfer": dropped})
    expect(chat.button("Remove b.txt")).to_be_visible()
    chat.will_say("Read.")
    chat.ask("")
    expect(chat.titles).to_have_text(["<b>.md"])
    chat.page.reload()
    chat.page.locator("summary.file").first.click()
    expect(chat.page.locator(".attachment pre").first).to_have_text("é ```c ```")
    chat.ask("More")
    attached = "<b>.md:\n````\né\n```c\n```\n````\n\nb.txt:\n```\nb\n```\n\n"
    assert sent(chat) == [attached, "Read.", "More"]

    # The terminal chat reads the same record, and the page imports what that saves.
    (record,) = map(json.loads, chat.stored().values())
    assert record["version"] == 2
    export = {"format": "zinc.conversations", "version": 1, "conversations": [record]}
    (tmp_path / "page.json").write_text(json.dumps(export))
    terminal = Terminal(zinc, model, "--backend", "cpu")
    terminal.enter(f"/load {tmp_path}/page.json")
    terminal.enter(f"/save {tmp_path}/terminal.json")
    terminal.close()
    chat.page.locator("#import-file").set_input_files(tmp_path / "terminal.json")
    chat.page.get_by_role("link", name="<b>.md:", exact=True).click()
    chat.ask("Last")
    assert sent(chat) == [attached, "Read.", "More", "Read.", "Last"]


def test_any_message_is_edited_and_the_later_ones_stay(chat):
    converse(chat, "one", "two")
    for index, text in [(1, "*Uno*"), (0, "un")]:
        chat.button("Edit").nth(index).click()
        chat.page.get_by_label("Edit the message").fill(text)
        chat.button("Save").click()
    expect(chat.answers.locator("em")).to_have_text("Uno")
    assert len(chat.requests) == 2
    chat.page.reload()
    converse(chat, "three")
    assert sent(chat) == ["un", "*Uno*", "two", "TWO", "three"]
    for _ in range(2):
        chat.button("Previous version").last.click()
    expect(chat.answers).to_have_text(["ONE", "TWO"])
    assert json.loads(*chat.stored().values())["version"] == 1


def test_any_message_is_deleted(chat):
    converse(chat, "secret", "two", "three")
    chat.will_say("Other")
    chat.button("Regenerate").last.click()
    chat.wait()
    chat.button("Edit").nth(4).click()
    chat.page.get_by_label("Edit the message").fill("being edited")
    delete(chat, "secret")
    expect(chat.page.get_by_label("Edit the message")).to_have_value("being edited")
    chat.button("Cancel").click()
    for text in ("SECRET", "TWO", "Other"):
        delete(chat, text)
    expect(chat.answers).to_have_text(["THREE"])
    assert "secret" not in json.dumps(chat.stored()).lower()
    delete(chat, "THREE")
    chat.page.reload()
    chat.button("Answer").click()
    chat.wait()
    assert sent(chat) == ["two", "three"]
    for text in ("two", "three", "Other"):
        delete(chat, text)
    expect(chat.titles).to_have_count(0)
    assert not chat.stored()


@pytest.mark.parametrize("begun", [{"content": "Half"}, {"reasoning_content": "Half"}])
def test_a_reply_that_was_cut_off_is_continued(chat, begun):
    chat.respond(body=event(begun, "length") + "data: [DONE]\n\n")
    chat.ask("Go")
    chat.will_say(" done")
    chat.button("Continue").click()
    expect(chat.answers).to_contain_text("done")
    assert chat.requests[-1]["messages"][-1] == {"role": "assistant", "content": ""} | begun
    expect(chat.button("Continue")).to_be_hidden()
    (record,) = map(json.loads, chat.stored().values())
    assert [m["content"] for m in record["messages"]] == ["Go", begun.get("content", "") + " done"]


def test_old_turns_are_dropped_from_a_full_context(chat, server):
    converse(chat, "1" * 40, "2" * 40, "3")
    chat.page.unroute("**/completions")
    chat.ask("4" * 40)
    expect(chat.page.locator(".failure:visible")).to_contain_text("no longer fits")
    chat.button("Drop old turns").click()
    expect(chat.page.locator(".facts").last).to_contain_text("4 tokens")
    assert sent(chat) == ["3", "3", "4" * 40]
    chat.page.reload()
    expect(chat.questions).to_have_count(4)
    expect(chat.page.locator(".context-mark:visible + .bubble")).to_have_text("3")
    chat.button("Bring them back").click()
    converse(chat, "5")
    assert len(sent(chat)) == 9

    chat.button("New chat").click()
    chat.page.unroute("**/completions")
    chat.ask("6" * 300)
    expect(chat.page.locator(".failure:visible")).to_contain_text("Shorten the last message")
    expect(chat.button("Drop old turns")).to_be_hidden()


def test_a_reply_that_fills_the_context_goes_on_after_a_drop(chat):
    converse(chat, "1" * 80)
    chat.page.unroute("**/completions")
    chat.configure({"Max tokens": "200", "Temperature": "0"})
    chat.ask("2")
    expect(chat.page.locator(".failure:visible")).to_contain_text("context is full")
    begun = json.loads(*chat.stored().values())["messages"][-1]["content"]
    chat.configure({"Max tokens": "3"})
    chat.button("Drop old turns").click()
    expect(chat.button("Continue")).to_be_visible()
    assert sent(chat) == ["2", begun]
