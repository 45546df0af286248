"""The docs' links, pictures and anchors lead somewhere, and the pages that code names exist."""

import re
from functools import cache
from html.parser import HTMLParser

import markdown
import pytest

from tests.support import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("reproduce/papers/*.md"), *ROOT.glob("docs/**/*.md")]


def slug(heading, separator):
    """A heading's anchor, as GitHub makes it."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", separator)


@cache
class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.links, self.anchors = [], set()
        extensions = ["fenced_code", "tables", "toc"]
        settings = {"toc": {"slugify": slug}}
        text = path.read_text("utf-8")
        self.feed(markdown.markdown(text, extensions=extensions, extension_configs=settings))

    def handle_starttag(self, tag, attrs):
        self.links += [value for name, value in attrs if name in ("href", "src")]
        self.anchors |= {value for name, value in attrs if name == "id"}


def leads_somewhere(link, start):
    name, _, anchor = link.partition("#")
    target = start.parent / name if name else start
    return target.exists() and (not anchor or anchor in Page(target).anchors)


def broken_links(path):
    local = [link for link in Page(path).links if not link.startswith("https://")]
    return [link for link in local if not leads_somewhere(link, path)]


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_a_pages_links_lead_somewhere(path):
    assert broken_links(path) == []


def test_a_missing_file_picture_or_anchor_is_found(tmp_path):
    (tmp_path / "other.md").write_text('# The `make verify` step\n\n<a id="mark"></a>\n')
    page = tmp_path / "page.md"
    page.write_text(
        "# Top\n\n[a](#top) [b](other.md#the-make-verify-step) [c](other.md#mark) `[d](code.md)`\n"
        "[over two\nlines](gone.md) ![e](gone.png) [f](other.md#top) [g](#mark)\n"
    )
    assert broken_links(page) == ["gone.md", "gone.png", "other.md#top", "#mark"]


@pytest.mark.parametrize(
    ("index", "folder"), [("README.md", "docs"), ("docs/results.md", "results")]
)
def test_an_index_links_every_page(index, folder):
    pages = {f"{folder}/{path.name}" for path in (ROOT / index).parent.glob(f"{folder}/*.md")}
    assert pages
    assert pages <= {link.partition("#")[0] for link in Page(ROOT / index).links}


def test_the_pages_that_code_names_exist():
    folders = ("algos", "analysis", "reproduce", "tests")
    files = [ROOT / "Makefile", *(file for name in folders for file in (ROOT / name).rglob("*.py"))]
    named = {
        link for file in files for link in re.findall(r"docs/[\w/-]+\.md[#\w-]*", file.read_text())
    }
    assert named
    assert [link for link in named if not leads_somewhere(link, ROOT / "README.md")] == []
