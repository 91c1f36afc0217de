"""Whatever a task raises, and whatever then goes wrong in the worker, the start counts as an attempt."""

from django_eddyq import control
from tests.support.marks import on_sqlite_only
from tests.support.waiting import wait_until
from tests.worker import side_effect_tasks as tasks
from tests.worker.process_tasks import get_error_names, wait_for_job_state

EXPECTED_ERRORS = {
    "frozen": "FrozenError",
    "context": "ValueError",
    "context manager": "FrozenError",
    "unprintable": "UnprintableError",
    "syntax": "SyntaxError",
}


def test_unusual_exception_fails_its_job_after_one_run(workers, ledger):
    jobs = [
        (task.enqueue(kind), error)
        for kind, error in EXPECTED_ERRORS.items()
        for task in (tasks.fail_unusually, tasks.afail_unusually)
    ]
    workers.start()
    for job, error in jobs:
        assert get_error_names(wait_for_job_state(job, "failed")) == [error]
    assert ledger.count_entries("start") == len(jobs)


@on_sqlite_only
def test_internal_error_spends_the_attempt_and_is_named_by_health(workers, ledger, configure):
    configure(LEASE=5)
    job = tasks.break_error_handling.enqueue()
    workers.start()
    assert get_error_names(wait_for_job_state(job, "failed")) == ["BrokenSnooze"] * 2
    assert ledger.count_entries("start") == 2
    [reason] = wait_until(lambda: control.health().reasons)
    assert (reason.code, reason.subject) == ("internal_error", job.id)
    assert "AttributeError" in reason.message
