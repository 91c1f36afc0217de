from datetime import timedelta

import pytest

from django_eddyq.conf import get_config
from django_eddyq.domain.retention import Retention


@pytest.mark.parametrize("eddyq", [None, {}, {"LEASE": None, "QUEUES": "", "DEFAULT_STORE": ""}])
def test_unset_keys_have_their_defaults(settings, eddyq):
    settings.EDDYQ = eddyq
    assert (get_config().lease, list(get_config().queues), get_config().default_store) == (30, ["default"], "database")


@pytest.mark.parametrize("key", ["LEASE", "lease", " Lease "])
@pytest.mark.parametrize("value", [90, 90.0, " 90 ", timedelta(minutes=1.5)])
def test_a_duration_accepts_several_forms(settings, key, value):
    settings.EDDYQ = {key: value}
    assert get_config().lease == 90


@pytest.mark.parametrize("queues", ["a, b,", ["a", "b"], ("a", " b"), {"a", "b"}, {"a": {}, "b": None}])
def test_queues_accept_several_forms(settings, queues):
    settings.EDDYQ = {"QUEUES": queues}
    assert set(get_config().queues) == {"default", "a", "b"}


def test_queue_options_may_come_from_the_environment(settings):
    settings.EDDYQ = {"QUEUES": {"a": {"timeout": "1.5", "MAX_ATTEMPTS": "4", "STORE": "Database "}}}
    queue = get_config().get_queue("a")
    assert (queue.timeout, queue.max_attempts, queue.store) == (1.5, 4, "database")


def test_queues_are_also_declared_by_eddyqs_entries_in_tasks(settings):
    settings.TASKS = {
        "default": {"BACKEND": "django_eddyq.TaskBackend", "QUEUES": ["mail"]},
        "other": {"BACKEND": "django_tasks.backends.dummy.DummyBackend", "QUEUES": ["theirs"]},
    }
    assert set(get_config().queues) == {"default", "mail"}


def test_a_queues_retention_overrides_the_projects_state_by_state(settings):
    settings.EDDYQ = {
        "RETENTION": 60,
        "QUEUES": {"a": {"RETENTION": {"failed": None, "SUCCEEDED": {"COUNT": 0}}}, "b": {"RETENTION": "Forever"}},
    }
    assert get_config().get_retention("a") == {
        "succeeded": Retention(count=0),
        "failed": Retention(),
        "cancelled": Retention(age=60),
    }
    assert set(get_config().get_retention("b").values()) == {Retention()}
