"""Saved conversations."""

import json
from pathlib import Path

import pytest
from playwright.sync_api import expect

# An export of version 1, with every field. Each later release must still open it.
VERSION_1 = Path(__file__).with_name("version-1.json")
RECORD = json.loads(VERSION_1.read_text())["conversations"][0]
# All that the page of 0.1.0 left in the browser, after two conversations and every setting.
STORAGE_0_1_0 = json.loads(VERSION_1.with_name("storage-0.1.0.json").read_text())


def plant(chat, **records):
    chat.page.evaluate(
        "(all) => { for (const id in all) localStorage[`zinc.conversation.${id}`] = all[id] }",
        records,
    )
    chat.page.reload()


def import_text(chat, text, encoding="utf-8"):
    file = {"name": "x.json", "mimeType": "application/json", "buffer": text.encode(encoding)}
    chat.page.locator("#import-file").set_input_files(file)


def downloaded(chat, action):
    with chat.page.expect_download() as download:
        action()
    return download.value.path().read_text()


def test_what_0_1_0_stored_opens_whole(chat):
    page = chat.page
    page.evaluate(
        "(all) => { for (const name in all) Object.assign(window[name], all[name]) }", STORAGE_0_1_0
    )
    page.reload()
    expect(chat.titles).to_have_text(["Fails", "A coffee?"])
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    chat.titles.first.click()
    expect(chat.answers).to_have_text(["", "Half"])
    expect(page.locator(".failure:visible")).to_contain_text("The device was lost")
    expect(chat.prompt).to_have_value("Not sent yet")
    chat.titles.last.click()
    expect(chat.questions).to_have_text(["A coffee?", "And tea?", "More"])
    expect(chat.answers).to_have_text(["Un café ☕", "athé", "Cut"])
    assert page.evaluate("({ ...localStorage })") == STORAGE_0_1_0["localStorage"]

    chat.will_say(" short")
    chat.button("Continue").click()
    expect(chat.answers.last).to_have_text("Cut short")
    settings = json.loads(STORAGE_0_1_0["localStorage"]["zinc.preferences"])
    assert settings["sampling"].items() <= chat.requests[-1].items()
    system, _, first, *_ = chat.requests[-1]["messages"]
    assert (system["content"], first["reasoning_content"]) == ("Be brief.", "In French.")
    chat.button("Previous version").click()
    expect(chat.answers).to_have_text(["Un café ☕", "First try"])


def test_a_long_conversation_opens_at_its_end_and_is_all_there(chat):
    messages = [
        {"role": ["user", "assistant"][i % 2], "parent": i - 1 if i else None, "content": text}
        for i, text in enumerate(f"No. {n}.\n\n" + "Line\n\n" * (n % 7 * 12) for n in range(60))
    ]
    plant(chat, long=json.dumps(RECORD | {"messages": messages, "current": 59}))
    chat.titles.click()
    expect(chat.button("Regenerate").last).to_be_in_viewport()
    chat.page.get_by_text("No. 1.").scroll_into_view_if_needed()
    expect(chat.page.get_by_text("No. 1.")).to_be_in_viewport()
    chat.button("Go to the end").click()
    expect(chat.button("Regenerate").last).to_be_in_viewport()


def test_import_search_export_rename_and_delete(chat):
    chat.ask("Something else")
    for text, says in [
        (VERSION_1.read_text(), "Imported 1 of 1."),
        (VERSION_1.read_text(), "Already here: 1."),
        (VERSION_1.read_text().replace('"user"', '"User"'), "conversations[0].messages[0].role"),
        ("[1, 2", "x.json is not an export"),
        ('{"format": "zinc.conversations", "version": 2}', "newer zinc"),
    ]:
        import_text(chat, text)
        expect(chat.notices).to_contain_text(says)
    expect(chat.titles).to_have_text(["Something else", "Sums"])
    chat.page.keyboard.press("Control+k")
    chat.page.keyboard.type("FOUR")
    expect(chat.titles).to_have_text(["Sums"])
    chat.titles.press("Enter")
    expect(chat.answers).to_have_text(["It is four."])

    exported = downloaded(chat, lambda: chat.act("Sums", "Export as JSON"))
    assert json.loads(exported) == json.loads(VERSION_1.read_text())
    assert downloaded(chat, lambda: chat.act("Sums", "Export as Markdown")) == (
        "# Sums\n\n## System\n\nBe brief.\n\n## You\n\n2 + 2?\n\n"
        "## small\n\n> Add them.\n\nIt is **four**.\n"
    )

    chat.act("Sums", "Rename")
    chat.page.keyboard.type("Maths\n")
    expect(chat.titles).to_have_text(["Maths"])
    import_text(chat, exported)
    expect(chat.titles).to_have_text(["Maths", "Sums"])
    chat.act("Maths", "Delete")
    chat.page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    expect(chat.answers).to_have_count(0)
    chat.page.reload()
    expect(chat.titles).to_have_text(["Something else", "Sums"])


def export_of(*records, **options):
    file = {"format": "zinc.conversations", "version": 1, "conversations": records}
    return json.dumps(file, ensure_ascii=False, **options)


def test_a_conversation_with_no_title_can_be_opened(chat):
    import_text(chat, export_of(RECORD | {"title": ""}))
    chat.page.get_by_role("link", name="Conversation").click()
    expect(chat.answers).to_have_text(["It is four."])


def test_what_is_typed_right_after_a_click_goes_to_that_conversation(chat):
    plant(chat, sums=json.dumps(RECORD))
    chat.will_say("Other")
    chat.ask("First")
    # In one task, as on a busy machine, where keys overtake the browser's other events.
    chat.page.get_by_role("link", name="Sums").evaluate(
        """(link) => {
            link.click();
            document.querySelector("#prompt").focus();
            document.execCommand("insertText", false, "And 3?");
        }"""
    )
    expect(chat.answers).to_have_text(["It is four."])
    assert chat.prompt.input_value() == "And 3?"
    chat.page.go_back()
    expect(chat.answers).to_have_text(["Other"])
    assert chat.prompt.input_value() == ""

    with chat.page.context.expect_page() as opened:
        chat.page.get_by_role("link", name="Sums").click(modifiers=["Control"])
    expect(opened.value.locator(".answer")).to_have_text(["It is four."])
    expect(chat.answers).to_have_text(["Other"])


def test_a_changed_conversation_is_imported_once(chat):
    plant(chat, **{RECORD["id"]: json.dumps(RECORD)})
    changed = RECORD | {"title": "Changed"}
    for text, says in [
        (export_of(changed, changed), "Imported 1 of 2."),
        (export_of(changed), "Imported 0 of 1."),
        (export_of(RECORD, changed, sort_keys=True), "Imported 0 of 2."),
    ]:
        import_text(chat, text)
        expect(chat.notices).to_contain_text(says)
    assert sorted(json.loads(x)["title"] for x in chat.stored().values()) == ["Changed", "Sums"]


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16"])
def test_an_export_in_another_encoding_is_refused(chat, encoding):
    text = export_of(RECORD | {"title": "Café"})
    import_text(chat, text, encoding)
    expect(chat.notices).to_contain_text("Save it as UTF-8")
    assert not chat.stored()
    import_text(chat, text, "utf-8-sig")
    expect(chat.titles).to_have_text(["Café"])


def test_newer_and_damaged_records_are_left_alone(chat):
    looped = RECORD | {"messages": [{"role": "user", "content": "", "parent": 0}], "current": 0}
    records = {"a": json.dumps(RECORD | {"version": 3}), "b": '{"vers', "c": json.dumps(looped)}
    chat.page.evaluate("""localStorage["zinc.preferences"] = '{"version": 2}'""")
    plant(chat, **records)
    expect(chat.page.get_by_text("Saved by a newer zinc")).to_have_count(1)
    expect(chat.page.get_by_text("Damaged conversation")).to_have_count(2)
    chat.page.goto(chat.page.url + "#a")
    chat.configure({"Seed": "1"})
    chat.ask("hi")
    stored = chat.stored()
    assert len(stored) == 4 and records.items() < stored.items()
    assert chat.page.evaluate('localStorage["zinc.preferences"]') == '{"version": 2}'
    exported = json.loads(downloaded(chat, chat.button("Export all").click))["conversations"]
    assert all(record in exported for record in (RECORD | {"version": 3}, '{"vers', looped))


def test_a_full_store_is_reported_and_recovers(chat):
    plant(chat, old=json.dumps(RECORD))
    chat.page.evaluate("""() => {
        for (let size = 1 << 23; size; size >>= 1)
            try { localStorage[size] = "x".repeat(size) } catch {}
    }""")
    chat.will_say("Kept")
    chat.ask("New")
    expect(chat.notices).to_contain_text("storage is full")
    assert list(chat.stored()) == ["old"]
    assert "Kept" in downloaded(chat, lambda: chat.act("New", "Export as JSON"))
    chat.act("Sums", "Delete")
    chat.page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    expect(chat.notices).to_be_empty()
    chat.page.reload()
    expect(chat.answers).to_have_text("Kept")


def test_two_tabs_follow_each_other_and_lose_nothing(chat, visit, server):
    chat.will_say("A")
    chat.ask("Shared")
    other = visit(server, "/chat#" + next(iter(chat.stored())))
    chat.begin_stream("From the first")
    expect(other.questions).to_have_text(["Shared", "From the first"])

    other.act("Shared", "Rename")
    other.page.keyboard.type("Renamed\n")
    expect(other.titles).to_have_text(["Renamed"])
    chat.stream(content="B")
    chat.end_stream()
    expect(other.answers).to_have_text(["A", "B"])
    expect(chat.titles).to_have_text(["Renamed"])

    chat.send("Slow")
    expect(other.questions).to_have_count(3)
    other.will_say("D")
    other.ask("From the second")
    chat.stream(content="C")
    chat.end_stream()
    for tab, last in [(chat, "C"), (other, "D")]:
        expect(tab.titles).to_have_count(2)
        tab.page.reload()
        expect(tab.answers.last).to_have_text(last)
