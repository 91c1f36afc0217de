"""The job that crashes its process is found in a few rounds, and only that job fails."""

import os
import signal
from collections import Counter

import pytest

from django_eddyq import control, enqueue_many
from django_eddyq.domain import history, transitions
from django_eddyq.stores.registry import get_store_for_queue
from django_eddyq.worker.maintenance import rescue
from tests.support.jobs import claim_as_successes, enqueue_noop_jobs
from tests.support.marks import on_postgres_and_redis, on_sqlite_only
from tests.support.processes import is_alive
from tests.support.waiting import wait_until
from tests.worker import crash_tasks, process_tasks
from tests.worker.process_tasks import get_error_names, wait_for_job_state


def make_suspect(ledger, key):
    """Kill the job's process twice, and return the pid of the isolated process that then runs it."""
    for start_count in (1, 2):
        os.kill(ledger.wait_for_entries("start", start_count, key=key)[-1].pid, signal.SIGKILL)
    return ledger.wait_for_entries("start", 3, key=key)[-1].pid


@pytest.mark.extended
@on_postgres_and_redis
def test_healthy_suspects_run_together_in_few_processes(workers, ledger):
    jobs = list(enqueue_many(crash_tasks.wait_or_crash.prepare(key, key == 50) for key in range(100)))
    crashing_job = jobs.pop(50)
    workers.start()
    assert set(get_error_names(wait_for_job_state(crashing_job, "failed", 120))) == {"WorkerLost"}
    for job in jobs:
        wait_for_job_state(job, "succeeded", 90)
    assert ledger.count_entries("start", key=50) <= 6
    assert len({entry.pid for entry in ledger.get_entries("start")}) <= 25
    # Jobs that ran one at a time would not have 20 starts in a process before its first end.
    first_end_times = {entry.pid: entry.time for entry in reversed(ledger.get_entries("end"))}
    early_starts = Counter(
        entry.pid for entry in ledger.get_entries("start") if entry.time < first_end_times.get(entry.pid, 0)
    )
    assert max(early_starts.values()) >= 20


@pytest.mark.extended
@on_sqlite_only
def test_successive_crashing_jobs_never_fail_a_long_job(workers, ledger):
    healthy = process_tasks.gated.using(max_attempts=1).enqueue("healthy")
    workers.start()
    ledger.wait_for_entries("start")
    for key in range(3):
        wait_for_job_state(process_tasks.crash_process.enqueue(key, "1"), "failed", 90)
    ledger.open_gate()
    assert get_error_names(wait_for_job_state(healthy, "succeeded")) == ["WorkerLost"] * 2


@pytest.mark.extended
@on_sqlite_only
def test_only_the_crashing_member_of_a_chunk_fails(workers):
    crashing_job, *other_jobs = enqueue_many(map(crash_tasks.crash_chunk.prepare, ["crash", *range(7)]))
    workers.run_burst(timeout=150)
    assert set(get_error_names(wait_for_job_state(crashing_job, "failed", 0))) == {"WorkerLost"}
    for job in other_jobs:
        wait_for_job_state(job, "succeeded", 0)


@pytest.mark.extended
@on_postgres_and_redis
def test_isolated_job_keeps_its_lease_when_the_worker_that_claimed_it_dies(workers, ledger, configure):
    configure(LEASE=3)
    job = process_tasks.gated.enqueue("job")
    worker = workers.start()
    isolated_pid = make_suspect(ledger, "job")
    [claimer_pid] = set(worker.get_child_pids()) - {isolated_pid}
    os.kill(claimer_pid, signal.SIGKILL)
    assert get_error_names(wait_for_job_state(process_tasks.sleeps.enqueue("two leases", 6), "succeeded")) == []
    ledger.open_gate()
    assert get_error_names(wait_for_job_state(job, "succeeded")) == ["WorkerLost"] * 2
    wait_until(lambda: not is_alive(isolated_pid) and len(control.workers()) == 1)


@pytest.mark.extended
@on_sqlite_only
def test_isolated_job_is_cancelled_and_requeued_like_any_other(workers, ledger):
    cancelled, requeued = (
        process_tasks.wait_for_stop_or_gate.enqueue("cancelled"),
        process_tasks.wait_for_stop_or_gate.enqueue("requeued"),
    )
    worker = workers.start()
    for start_count in (2, 4):
        os.kill(ledger.wait_for_entries("start", start_count)[-1].pid, signal.SIGKILL)
    assert len({entry.pid for entry in ledger.wait_for_entries("start", 6)[4:]}) == 2
    cancelled.cancel()
    assert get_error_names(wait_for_job_state(cancelled, "cancelled"))[2:] == ["JobCancelled"]
    assert worker.stop() == 0
    assert get_error_names(wait_for_job_state(requeued, "ready", 0))[2:] == ["WorkerStopped"]
    assert control.workers() == []


def test_jobs_that_are_always_lost_together_never_fail_but_one_lost_alone_does(store):
    queue_store = get_store_for_queue("default")
    first, second = enqueue_noop_jobs(2)

    def lose_claimed_jobs():
        claim_as_successes(2)
        rescue.rescue_lost_jobs(queue_store, queue_store.get_time())
        return {job.id: job for job in queue_store.jobs.get([first, second])}

    for _ in range(transitions.MAX_LOSSES):
        records = lose_claimed_jobs()
    assert {(job.state, job.losses) for job in records.values()} == {("ready", transitions.MAX_LOSSES)}
    queue_store.jobs.cancel([second])
    remaining_job = lose_claimed_jobs()[first]
    assert remaining_job.state in ("scheduled", "ready")
    assert history.get_latest_error(remaining_job.history)[1].endswith(transitions.SOLE_CAUSE_MESSAGE)
    reclaimed, now = remaining_job._replace(claim=1), queue_store.get_time()
    assert transitions.build_loss(reclaimed, "it exited", now, is_sole_cause=True).state == "failed"
    assert transitions.build_loss(reclaimed, "it exited", now).state != "failed"
