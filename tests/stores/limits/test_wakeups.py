"""Changes of capacity and of rules wake workers without a poll."""

import pytest

from django_eddyq import Workers, control, enqueue_many
from django_eddyq.worker.fetching import rule_cache
from tests.testapp.limit_tasks import fail_first_attempt, get_peak_concurrency, step


@pytest.fixture(autouse=True)
def disable_polling(configure):
    configure(POLL_INTERVAL=3600, QUEUES={"other": {}})


def test_a_freed_slot_starts_a_job_in_another_worker(store, ledger, configure):
    configure(LIMITS={"g": {"CONCURRENCY": 1}})
    step.using(group="g").enqueue("holder", "gate")
    with Workers("default"):
        ledger.wait_for_entries("started")
        step.using(group="g", queue_name="other").enqueue("next")
        step.using(queue_name="other", priority=-1).enqueue("unaffected")
        with Workers("other"):
            ledger.wait_for_entries("ended", key="unaffected")
            assert ledger.count_entries("started", key="next") == 0
            ledger.open_gate()
            ledger.wait_for_entries("ended", key="next")


@pytest.mark.parametrize("scope", ["LIMITS", "QUEUES"])
def test_freed_slots_and_refilled_tokens_keep_a_backlog_moving(store, ledger, configure, scope):
    configure(**{scope: {"default": {"CONCURRENCY": 1, "RATE": "50/s", "BURST": 1}}})
    enqueue_many(step.using(group="default").prepare(key, seconds=key % 2 * 0.03) for key in range(8))

    with Workers():
        ledger.wait_for_entries("ended", 8)

    assert ledger.get_values("started") == list(range(8))
    assert get_peak_concurrency(ledger) == 1


def test_an_ordered_group_keeps_its_order_through_retries_among_workers(store, ledger, configure):
    configure(LIMITS={"g": {"ORDERED": True}})
    for key in range(4):
        fail_first_attempt.using(group="g", queue_name=["default", "other"][key % 2]).enqueue(key)

    with Workers("default"), Workers("other"), Workers():
        ledger.wait_for_entries("started", 8)

    assert ledger.get_values("started") == [0, 0, 1, 1, 2, 2, 3, 3]


def test_changed_rules_reach_a_running_worker_and_its_parked_groups(store, ledger):
    control.set_limit("rated", rate="1/d")
    control.set_limit("capped", concurrency=1)
    control.pause(group="paused")
    control.pause("other")
    enqueue_many(step.using(group=key).prepare(key, "gate") for key in ("rated", "capped", "paused") * 2)
    step.using(queue_name="other").enqueue("other")
    step.using(priority=-1).enqueue("last")

    with Workers(threads=10):
        ledger.wait_for_entries("started", 3)
        assert sorted(ledger.get_values("started")) == ["capped", "last", "rated"]
        control.remove_limit("rated")
        control.set_limit("capped", concurrency=2)
        control.resume(group="paused")
        control.resume("other")
        ledger.wait_for_entries("started", 8)
        ledger.open_gate()


@pytest.mark.stores("postgres")
def test_an_idle_worker_is_notified_of_a_changed_rule(store, ledger, monkeypatch):
    monkeypatch.setattr(rule_cache, "REFRESH_INTERVAL_SECONDS", 3600)
    control.pause("default")
    step.enqueue("paused")
    step.using(queue_name="other").enqueue("first")

    with Workers():
        ledger.wait_for_entries("ended", key="first")
        control.resume("default")
        ledger.wait_for_entries("ended", key="paused")
