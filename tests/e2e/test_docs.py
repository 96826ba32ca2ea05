"""The manual's links."""

import re

import pytest

from harness import REPO

PAGES = [REPO / "README.md", REPO / "backends/abi/ops.md", *sorted((REPO / "docs").glob("*.md"))]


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


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) <= {to for to, _ in links(PAGES[0])}
