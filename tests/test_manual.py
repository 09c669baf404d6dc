"""The manual points at things that exist. tests/examples.py runs its examples."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def prose(page):
    return re.sub(r"^ *```.*?^ *```$", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


def defined(node, prefix=""):
    for child in node.body:
        if isinstance(child, ast.FunctionDef | ast.ClassDef):
            yield prefix + child.name
            yield from defined(child, f"{prefix}{child.name}.")
        elif isinstance(child, ast.Assign):
            yield from (prefix + ast.unparse(target) for target in child.targets)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    assert list(broken_links(page)) == []


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `b`, c\n```sh\n# d\n```\n[1](#a-b-c) [2](page.md#d) [3](gone.md) [4](https://example.org)\n")
    assert list(broken_links(page)) == ["page.md#d", "gone.md"]


def test_every_step_of_the_method_names_code_that_exists():
    cells = re.findall(r"^\| .* \| (.*) \|$", prose(ROOT / "docs/method.md"), re.MULTILINE)
    places = [place for cell in cells if cell != "code" for place in cell.split("; ")]
    assert places
    for place in places:
        file, *names = re.findall(r"`([^`]+)`", place)
        tree = ast.parse((ROOT / "fluidmodel" / file).read_text(encoding="utf-8"))
        assert names, place
        assert set(names) <= set(defined(tree)), place
