"""A third-party app that knows only the Tasks framework: Wagtail's search index, reference index and file clean-up."""

from pathlib import Path

import pytest

from tests.docs.pages import Page
from tests.release.installation import SETTINGS
from tests.support.processes import REPOSITORY_ROOT

WAGTAIL = "wagtail~=8.1.0"
ARTICLE = """
class Article(Page):
    attachment = models.ForeignKey("wagtaildocs.Document", null=True, blank=True, on_delete=models.SET_NULL)
"""
ADVICE = Page(REPOSITORY_ROOT / "docs" / "django-tasks.md")
EDITOR = Path(__file__).with_name("wagtail_editor.py")


@pytest.mark.timeout(900)
@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_wagtail_indexes_through_a_worker(database, sources, environment, new_database, tmp_path):
    environment.install(f"django-eddyq[postgres] @ {sources['wheel']}", WAGTAIL)
    site = environment.start_project(tmp_path / "site", "wagtail", "start", settings="mysite/settings/base.py")
    site.add_quick_start_files()
    site.append("home/models.py", ARTICLE)
    if database == "postgres":
        site.use_postgres(new_database())
        site.append(SETTINGS, 'INSTALLED_APPS += ["django.contrib.postgres"]')
    site.append(SETTINGS, next(block.code for block in ADVICE.python if block.file == SETTINGS))
    site.manage("makemigrations", "home")
    site.manage("migrate")

    with site.serving("runworkers"):
        assert "Jobs:" in site.shell(f"import runpy; runpy.run_path({str(EDITOR)!r})")
