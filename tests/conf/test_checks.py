"""The system checks."""

import pytest
from django.core.checks import run_checks
from django.core.exceptions import ImproperlyConfigured
from django.db import connections

from django_eddyq import TaskBackend
from django_eddyq.tasks import registry
from tests.testapp.tasks import noop


class MissingDatabaseRouter:
    def db_for_write(self, model, **hints):
        return "nowhere"


class NoMigrationsRouter:
    def allow_migrate(self, db, app_label, **hints):
        return app_label != "django_eddyq"


def get_only_problem():
    (problem,) = run_checks(tags=["eddyq"])
    return problem.id.removeprefix("django_eddyq."), f"{problem.msg} {problem.hint}"


def test_the_defaults_pass_without_touching_the_database():
    assert run_checks(tags=["eddyq"]) == []


@pytest.mark.parametrize(
    ("eddyq", "code", "expected_text"),
    [
        ({"QUEUE": {}}, "E001", "Did you mean 'QUEUES'?"),
        ({"QUEUES": {"a": {"TIMOUT": 1}}}, "E001", "Did you mean 'TIMEOUT'?"),
        ({"RETENTION": {"SUCCEDED": 1}}, "E001", "Did you mean 'SUCCEEDED'?"),
        ({7: 1}, "E001", "Choose from"),
        (["QUEUES"], "E002", "EDDYQ must be a dict"),
        ({"LEASE": 0}, "E002", 'EDDYQ["LEASE"] must be seconds or a timedelta'),
        ({"LEASE": True}, "E002", "not True"),
        ({"LEASE": "30s"}, "E002", "not '30s'"),
        ({"LEASE": (30,)}, "E002", "not (30,)"),
        ({"LEASE": 1, "lease": 2}, "E002", "twice"),
        ({"POLL_INTERVAL": "inf"}, "E002", "POLL_INTERVAL"),
        ({"MAX_PAYLOAD": 1}, "E002", "MAX_PAYLOAD"),
        ({"DEFAULT_STORE": "databse"}, "E002", "Did you mean 'database'?"),
        ({"QUEUES": {"a": {"STORE": "hot"}}}, "E002", "unknown store 'hot'"),
        ({"QUEUES": {"a": 4}}, "E002", 'EDDYQ["QUEUES"]["a"] must be a dict'),
        ({"QUEUES": {"a": {"MAX_ATTEMPTS": 1.5}}}, "E002", "whole number"),
        ({"QUEUES": {"a,b": {}}}, "E002", "comma"),
        ({"QUEUES": {"a": {}, "a ": {}}}, "E002", "twice"),
        ({"QUEUES": ["a\0"]}, "E002", "control characters"),
        ({"MIDDLEWARE": ["no.Such"]}, "E005", "cannot be imported"),
        ({"MIDDLEWARE": ["decimal.Decimal"]}, "E005", "subclass of django_eddyq.Middleware"),
    ],
)
def test_an_invalid_setting_is_reported_with_its_key(settings, eddyq, code, expected_text):
    settings.EDDYQ = eddyq
    actual_code, text = get_only_problem()
    assert actual_code == code
    assert expected_text in text


def test_all_invalid_settings_are_reported_at_once(settings):
    settings.EDDYQ = {"LEESE": 1, "POLL_INTERVAL": -1, "QUEUES": {"a": {"TIMEOUT": "x"}}}
    assert len(run_checks(tags=["eddyq"])) == 3


def test_a_process_that_skips_the_checks_cannot_enqueue_with_bad_settings(settings):
    settings.EDDYQ = {"LEESE": 1}
    with pytest.raises(ImproperlyConfigured, match="Did you mean 'LEASE'"):
        noop.enqueue()


def test_options_in_tasks_are_not_silently_ignored(settings):
    settings.TASKS = {"default": {"BACKEND": "django_eddyq.TaskBackend", "OPTIONS": {"LEASE": 1}}}
    assert get_only_problem() == (
        "E002",
        'TASKS["default"]["OPTIONS"] is not used. Move its keys to the EDDYQ setting.',
    )


@pytest.mark.parametrize(("router", "code"), [(MissingDatabaseRouter, "E003"), (NoMigrationsRouter, "E004")])
def test_a_router_that_leaves_jobs_without_a_table_is_an_error(settings, router, code):
    settings.DATABASE_ROUTERS = [router()]
    assert get_only_problem()[0] == code


def test_an_unsupported_database_is_an_error(settings, monkeypatch):
    monkeypatch.setattr(connections["default"], "vendor", "oracle")
    settings.DATABASE_ROUTERS = []
    code, text = get_only_problem()
    assert code == "E003"
    assert "does not support oracle" in text


def test_a_task_on_an_undeclared_queue_is_an_error(settings, tmp_path, monkeypatch):
    (app := tmp_path / "misrouted").mkdir()
    (app / "__init__.py").touch()
    (app / "tasks.py").write_text("from django_eddyq import task\n@task(queue_name='mail')\ndef send(): ...")
    monkeypatch.syspath_prepend(tmp_path)
    settings.INSTALLED_APPS = [*settings.INSTALLED_APPS, "misrouted"]
    registry.discover_tasks.cache_clear()
    code, text = get_only_problem()
    assert code == "E006"
    assert "misrouted.tasks.send: Queue 'mail' is not declared" in text


def test_the_backend_without_the_app_is_an_error(settings):
    settings.INSTALLED_APPS = ["tests.testapp"]
    assert [problem.id for problem in TaskBackend("default", {}).check()] == ["django_eddyq.E007"]
