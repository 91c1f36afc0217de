"""Jobs that another release of the project enqueued."""

import sys
from datetime import timedelta

import pytest

from django_eddyq import UnknownTask, Workers, get_job
from django_eddyq.domain.jobs import JobAttributes
from django_eddyq.stores.registry import get_store_for_queue
from django_eddyq.testing import drain
from tests.contract import tasks
from tests.contract.frameworks import exceptions
from tests.support.waiting import wait_until


def enqueue_by_task_name(name, payload="[[],{}]", **fields):
    (job_id,) = get_store_for_queue("default").jobs.enqueue([(JobAttributes("default", name, **fields), payload)]).ids
    return get_job(job_id)


def test_a_stable_name_is_what_is_stored(store):
    assert get_job(tasks.charge.enqueue(1).id).task_name == "billing.charge"


def test_an_alias_resolves_a_renamed_task(store):
    job = enqueue_by_task_name("billing.old_charge", "[[7],{}]")
    drain()
    assert tasks.charge.get_result(job.id).return_value == 7


def test_an_unknown_task_is_rescheduled_without_spending_an_attempt_or_spinning(store):
    job = enqueue_by_task_name("shop.tasks.from_the_next_release")
    drain(advance=600, max_jobs=40)
    job.refresh()
    assert (job.state, job.attempts, job.errors, job.started_at) == ("scheduled", 0, [], None)
    assert ["from_the_next_release" in entry.message for entry in job.history] == [True]
    with pytest.raises(UnknownTask):
        _ = job.task
    with pytest.raises(exceptions.TaskResultMismatch):
        tasks.charge.get_result(job.id)
    assert job.cancel()


def test_a_running_worker_reschedules_it_and_continues(store):
    job = enqueue_by_task_name("shop.tasks.from_the_next_release")
    with Workers():
        assert tasks.charge.enqueue(7).result(30) == 7
        wait_until(lambda: get_job(job.id).history)
    job.refresh()
    assert (job.attempts, job.errors) == (0, [])
    assert job.run_at - job.enqueued_at >= timedelta(seconds=2)


def test_a_job_that_was_rescheduled_runs_once_its_code_is_deployed(store, tmp_path, monkeypatch):
    module = f"deployed_on_{store.name}"
    job = enqueue_by_task_name(f"{module}.new")
    drain()
    (tmp_path / f"{module}.py").write_text("from django_eddyq import task\n@task\ndef new(): return 1")
    monkeypatch.syspath_prepend(tmp_path)
    drain(advance=120)
    assert (job.result(0), job.attempts, job.errors) == (1, 1, [])


def test_a_stored_name_runs_nothing_but_a_declared_task(store, ledger):
    names = ["tests.contract.tasks.undeclared", "tests.contract.tasks.charge.func", "os.getpid", "this.s", ".", "x"]
    jobs = [enqueue_by_task_name(name) for name in names]
    drain()
    assert {(get_job(job.id).state, get_job(job.id).attempts) for job in jobs} == {("scheduled", 0)}
    assert "this" not in sys.modules
