"""A snooze or a backoff does not postpone a job's expiry."""

from django_eddyq.testing import drain
from tests.worker import process_tasks, side_effect_tasks
from tests.worker.process_tasks import get_error_names


def test_job_that_snoozes_or_backs_off_past_its_expiry_is_cancelled_when_it_expires(store, ledger):
    snoozed = side_effect_tasks.snooze.using(expires=60).enqueue(3600)
    retried = process_tasks.raise_multiline_error.using(expires=60, backoff=3600).enqueue()
    drain(advance=30)
    assert (get_error_names(snoozed), snoozed.state) == ([], "scheduled")
    drain(advance=35)
    assert (get_error_names(snoozed), snoozed.state) == (["JobExpired"], "cancelled")
    assert (get_error_names(retried), retried.state) == (["ValueError", "JobExpired"], "cancelled")
    assert ledger.count_entries("start") == 1


def test_job_that_holds_its_group_past_its_expiry_is_cancelled_and_the_hold_remains(store, ledger):
    snoozed = side_effect_tasks.snooze.using(expires=60, group="tenant").enqueue(3600, True)
    drain()
    later_job = process_tasks.noop.using(group="tenant").enqueue()
    assert drain(advance=3000) == []
    assert (get_error_names(snoozed), snoozed.state) == (["JobExpired"], "cancelled")
    assert [job.id for job in drain(advance=700)] == [later_job.id]
