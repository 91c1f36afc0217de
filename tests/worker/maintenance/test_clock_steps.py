"""A step of the store's clock expires no lease."""

import pytest

from django_eddyq import enqueue_many
from tests.worker import process_tasks as tasks
from tests.worker.process_tasks import get_error_names, wait_for_job_state

LEASE = 3


@pytest.mark.extended
@pytest.mark.stores("postgres", "mariadb", "redis")
def test_running_jobs_start_once_across_clock_steps_and_a_dead_worker_is_still_rescued(
    server_clock, workers, ledger, configure
):
    configure(LEASE=LEASE)
    commands = [workers.start("--threads", 4, wait=False) for _ in range(3)]
    for command in commands:
        command.wait_until_ready()
    jobs = enqueue_many(map(tasks.gated.prepare, range(12)))
    ledger.wait_for_entries("start", 12)
    # An async job, since all threads are taken. It lasts until every supervisor has begun to rescue.
    tasks.async_sleep.enqueue("lease", LEASE + 1).result(60)
    for offset_seconds in (60, 60, -300, 3600):
        server_clock.step(offset_seconds)
        tasks.async_sleep.enqueue("heartbeats", LEASE / 2).result(60)
    assert sorted(key for key in ledger.get_values("start") if isinstance(key, int)) == list(range(12))
    commands[0].kill()
    ledger.open_gate()
    error_names = [get_error_names(wait_for_job_state(job, "succeeded")) for job in jobs]
    assert sorted(error_names) == [[]] * 8 + [["WorkerLost"]] * 4
