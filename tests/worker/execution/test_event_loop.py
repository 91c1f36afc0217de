"""No async task can break the event loop for the others."""

import subprocess
import sys

import pytest

from tests.support.marks import on_sqlite_only
from tests.support.waiting import wait_until
from tests.worker import process_tasks
from tests.worker import side_effect_tasks as tasks
from tests.worker.process_tasks import get_error_names, get_health_codes, wait_for_job_state

pytestmark = on_sqlite_only


def test_jobs_continue_after_a_task_cancels_all_others_or_stops_the_loop(workers, ledger, configure):
    configure(LEASE=5)
    neighbour = process_tasks.agated.using(max_attempts=1).enqueue("neighbour")
    workers.start()
    ledger.wait_for_entries("start")
    for task in (tasks.cancel_all_other_tasks, tasks.stop_loop):
        wait_for_job_state(task.enqueue(), "succeeded")
        wait_for_job_state(process_tasks.aquick.enqueue("later"), "succeeded")
    timed_out = process_tasks.agated.using(timeout=0.1, max_attempts=1).enqueue("timed out")
    assert get_error_names(wait_for_job_state(timed_out, "failed")) == ["JobTimeout"]
    ledger.open_gate()
    assert get_error_names(wait_for_job_state(neighbour, "succeeded")) == []
    wait_until(lambda: "event_loop_stopped" in get_health_codes())


def test_task_that_shuts_down_the_executor_and_the_generators_does_not_break_other_jobs(workers, ledger):
    neighbour = tasks.resume_generator_after_gate.enqueue()
    workers.start()
    ledger.wait_for_entries("start")
    wait_for_job_state(tasks.shut_down_loop_resources.enqueue(), "succeeded")
    ledger.open_gate()
    assert neighbour.result(30) == 3


def test_jobs_that_cancel_and_await_each_other_all_end(workers):
    jobs = [tasks.cancel_and_await_all_other_tasks.enqueue() for _ in range(2)]
    workers.start()
    wait_until(lambda: all(job.refresh() or job.state in ("succeeded", "failed") for job in jobs))
    wait_for_job_state(tasks.cancel_and_await_all_other_tasks.enqueue(), "succeeded")


@pytest.mark.extended
def test_blocked_loop_shows_in_health_and_readiness_until_it_runs_again(workers, ledger, configure, tmp_path):
    def is_ready():
        return subprocess.run([sys.executable, "-m", "django_eddyq.probe", "ready", probe_file]).returncode == 0

    configure(LEASE=2)
    workers.start("--probe-file", probe_file := tmp_path / "probe")
    job = tasks.block_loop.enqueue()
    wait_until(lambda: "event_loop_blocked" in get_health_codes() and not is_ready())
    ledger.open_gate()
    assert get_error_names(wait_for_job_state(job, "succeeded")) == []
    wait_until(lambda: not get_health_codes() and is_ready())
