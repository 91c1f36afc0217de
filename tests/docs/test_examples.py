"""Every Python block in the README and the manual runs."""

import pytest

from tests.docs.pages import MANUAL, README, Page
from tests.docs.project import Project


@pytest.fixture
def project(tmp_path):
    with Project(tmp_path / "project") as project:
        yield project


@pytest.mark.extended
def test_quick_start_works_in_a_fresh_project(project):
    *setup, serve = README.manage_commands
    project.write(README.python)
    for arguments in setup:
        project.finish(project.manage(*arguments))
    worker = project.manage(*serve).wait_until_ready()

    assert "Hello, world" in project.run_examples(README)
    assert worker.stop() == 0, worker.format_report()


@pytest.mark.extended
@pytest.mark.parametrize("page", [page for page in MANUAL if page.python], ids=str)
def test_examples_of_a_page_run(project, page, request):
    if any("REDIS_URL" in block.code for block in page.python):
        project.redis_url = request.getfixturevalue("redis_server").get_url()
    project.add_shop()
    project.write(page.python)
    if not all(block.file for block in page.python):
        project.finish(project.manage("migrate", "--run-syncdb"))
        project.manage("runworkers").wait_until_ready()

    project.run_examples(page)


def test_wrong_example_fails_at_its_line_in_the_page(project, tmp_path):
    page = Page(tmp_path / "wrong.md")
    page.path.write_text("# Wrong\n\n```python\ntotal = 1\n```\n\n```python\nassert total == 2\n```\n")

    with pytest.raises(AssertionError, match='wrong.md", line 8'):
        project.run_examples(page)
