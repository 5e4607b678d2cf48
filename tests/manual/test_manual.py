"""The manual's links work, and its comparison is the stored one."""

import re
from pathlib import Path

import pytest

from benchmarks.comparison.table import tables
from benchmarks.pages import read_results

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]


def prose(page):
    """The page without its code blocks, where a comment would pass for a heading."""
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def links(page):
    """Each relative link, as the file that it names and its anchor, if any."""
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / target).resolve() if target else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for linked, anchor in links(page):
        assert linked.exists()
        assert not anchor or anchor in anchors(linked), f"{linked.name}#{anchor}"


def test_pages_that_the_code_names_exist():
    folders = "service", "training", "benchmarks", "docker"
    kinds = ".py", ".js", ".html", ".md", ".yml", ".yaml", ".json"
    files = [f for folder in folders for f in (ROOT / folder).rglob("*") if f.suffix in kinds]
    text = "".join(file.read_text() for file in [*files, ROOT / "docker-compose.yml"])
    named = re.findall(r"(docs/[a-z-]+\.md)#?([\w-]*)", text)
    assert named
    for page, anchor in named:
        assert anchor in {"", *anchors(ROOT / page)}, f"{page}#{anchor}"


def test_the_readme_links_to_every_page():
    assert {page.resolve() for page in PAGES[1:]} <= {linked for linked, _ in links(README)}


def test_the_comparison_shows_the_stored_results():
    page = (ROOT / "docs/comparison.md").read_text()
    shown = dict(re.findall(r"<!-- (\w+) -->\n(.*?)\n<!-- /\1 -->", page, re.DOTALL))
    assert shown == tables(read_results("comparison"))
