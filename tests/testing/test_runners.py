"""The helpers work under Django's test runner and under pytest, with pytest-django or without."""

import pytest

from django_eddyq.testing import drain
from tests.testapp.tasks import flaky


@pytest.fixture
def own_test_database(store, tmp_path):
    # On PostgreSQL the runner's default name is already unique to this test.
    return {"TEST": {"NAME": str(tmp_path / "test.sqlite3")}} if store.name == "sqlite" else {}


@pytest.mark.extended
def test_django_runner_runs_jobs_and_resets_the_clock(workers, own_test_database):
    run = workers.start_command("test", "--noinput", "tests.testing.project_cases", database=own_test_database)
    assert run.wait(120) == 0
    assert "Ran 3 tests" in run.output


@pytest.mark.extended
def test_pytest_offers_the_fixture_and_resets_the_clock(workers, own_test_database):
    arguments = ["--noconftest", "-p", "no:cacheprovider", "tests/testing/project_cases.py"]
    run = workers.start_python("-m", "pytest", *arguments, database=own_test_database)
    assert run.wait(120) == 0
    assert "5 passed" in run.output


@pytest.mark.django_db
def test_drain_works_under_the_django_db_mark():
    flaky.enqueue(1, "done")
    assert drain()[0].return_value == "done"


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize(
    ("source", "env"),
    [
        (
            "import sys\n"
            "def test(pytestconfig):\n"
            "    assert pytestconfig.pluginmanager.has_plugin('eddyq')\n"
            "    assert not {'django.db', 'pytest_django'} & sys.modules.keys()",
            {"DJANGO_SETTINGS_MODULE": None},
        ),
        ("import django\ndjango.setup()\ndef test(eddyq):\n    assert eddyq.drain() == []", {}),
    ],
    ids=["no-settings", "own-set-up"],
)
def test_plugin_loads_without_pytest_django(workers, tmp_path, source, env):
    (config := tmp_path / "pytest.ini").write_text("[pytest]")
    (module := tmp_path / "test_project.py").write_text(source)
    run = workers.start_python("-m", "pytest", "-p", "no:django", "-c", config, module, env=env)
    assert run.wait(120) == 0
    assert "1 passed" in run.output
