"""The form that sets limits, and the validation of its input."""

import pytest

from django_eddyq import control
from django_eddyq.domain.limits import Limit
from tests.support.marks import on_sqlite_only

pytestmark = on_sqlite_only


def test_bad_limits_are_explained_and_nothing_is_saved(superuser):
    control.set_limit("taken", concurrency=1)
    form = superuser.get("rule/add/")
    for changes, message in [
        ({"pattern": ""}, "This field is required"),
        ({"pattern": " taken "}, "already a limit"),
        ({"concurrency": "0"}, "whole number between 1"),
        ({"rate": "fast"}, "must be a rate such as"),
        ({"burst": "5"}, "a burst but no rate"),
        ({"ordered": "on", "concurrency": "3"}, "one job at a time"),
    ]:
        assert message in superuser.submit(form, **{"pattern": "new"} | changes).text, changes
    assert control.rules().groups == {"taken": Limit(1)}


def test_saving_an_unchanged_limit_keeps_its_rate_in_any_language(superuser, settings):
    settings.USE_THOUSAND_SEPARATOR = True
    superuser.client.cookies["django_language"] = "de"
    for rate in ("10/s", "100/m", "5/30s", "1/7s", "2.5", "1000/7h", "1/30d"):
        control.set_limit("g", concurrency=2000, rate=rate)
        before = control.rules().groups["g"]
        assert "Set the limit" in superuser.submit(superuser.get("rule/name=g/")).text
        assert control.rules().groups["g"] == pytest.approx(before)


def test_removing_a_limit_brings_back_that_of_the_settings(superuser, configure):
    configure(LIMITS={"g": {"CONCURRENCY": 2}})
    assert "was set at run time" in superuser.post("rule/remove/", name="g").text
    assert "over the settings" in superuser.submit(superuser.get("rule/name=g/"), concurrency=" 5 ").text
    assert control.rules().groups == {"g": Limit(5)}
    assert "settings applies again" in superuser.post("rule/remove/", name="g").text
    assert control.rules().groups == {"g": Limit(2)}


def test_an_unknown_queue_is_refused(superuser):
    assert "Did you mean 'default'" in superuser.post("queue/pause/", name="defaults").text
    assert not control.rules().paused_queues
