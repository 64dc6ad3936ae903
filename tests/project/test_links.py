"""The manual holds together."""

import re

import pytest

from tests.support.shell import ROOT

README = ROOT / "README.md"
MANUAL = sorted((ROOT / "docs").glob("*.md"))


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.S | re.M)


def links(text):
    return re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub("`[^`\n]*`", "", text))


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall("^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [README, *MANUAL], ids=lambda page: page.name)
def test_every_relative_link_and_anchor_resolves(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in links(prose(page)) if not resolves(link)] == []


def test_the_readmes_table_lists_every_page():
    table = "\n".join(line for line in prose(README).splitlines() if line.startswith("|"))
    assert set(MANUAL) - {ROOT / link for link in links(table)} == set()
