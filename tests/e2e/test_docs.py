"""The manual's links, and its map of the source."""

import re

import pytest

from harness import REPO

README, CONTRIBUTING = REPO / "README.md", REPO / "docs/contributing"
PAGES = [README, REPO / "CHANGELOG.md", REPO / "backends/abi/ops.md"]
PAGES += sorted((REPO / "docs").rglob("*.md"))


def links(page):
    found = re.findall(
        r"\]\(([^):\s]*?)(?:#([^)\s]+))?\)", re.sub(r"`[^`\n]*`", "x", page.read_text())
    )
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert [
        (to, at) for to, at in links(page) if not to.exists() or (at and at not in anchors(to))
    ] == []


def test_an_index_leads_to_every_page():
    indexes = README, CONTRIBUTING / "development.md"
    assert set(PAGES[1:]) <= {to for index in indexes for to, _ in links(index)}


def test_the_map_matches_the_folders():
    text = (CONTRIBUTING / "architecture.md").read_text().split("## The map")[1].split("\n## ")[0]
    mapped = set()
    for cell in re.findall(r"^\| (`.*?) \|", text, re.MULTILINE):
        first, *siblings = re.findall(r"`(.*?)`", cell)
        mapped |= {REPO / first, *((REPO / first).with_name(name) for name in siblings)}
    parents = [REPO / name for name in ("core", "backends", "kernels", "frontends")]
    folders = {path for parent in parents for path in parent.iterdir() if path.is_dir()}
    assert mapped == {path for path in folders if any(path.iterdir())} | {REPO / "catalog"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_named_source_files_exist(page):
    named = re.findall(r"`((?:core|backends|kernels|frontends|tests)/[\w./-]+)`", page.read_text())
    assert [path for path in named if not (REPO / path).exists()] == []
