"""Relative links lead somewhere."""

import re

import pytest

from tests.docs.pages import MANUAL, README, Page


def is_resolvable(page, link):
    file, _, anchor = link.partition("#")
    target = page.path.parent / file if file else page.path
    return target.exists() and (not anchor or anchor in Page(target).anchors)


@pytest.mark.parametrize("page", [README, *MANUAL], ids=str)
def test_relative_links_resolve(page):
    assert [link for link in page.links if not is_resolvable(page, link)] == []


def test_readme_links_to_every_page():
    linked = {README.path.parent / link for link in README.links}
    assert [str(page) for page in MANUAL if page.path not in linked] == []


@pytest.mark.parametrize("name", ["architecture.md", "stored-format.md"])
def test_source_files_that_a_page_names_exist(name):
    root = README.path.parent
    paths = re.findall(r"`([\w/]+/\w+\.(?:py|lua))`", Page(root / "docs" / name).prose)
    assert paths
    assert [path for path in paths if not ((root / path).exists() or (root / "django_eddyq" / path).exists())] == []
