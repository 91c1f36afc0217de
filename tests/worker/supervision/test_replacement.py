"""A process is replaced at --max-jobs, at --max-memory or by --reload, without affecting any job."""

import signal
from collections import Counter

import pytest

from django_eddyq import enqueue_many
from tests.worker import process_tasks as tasks
from tests.worker.process_tasks import get_error_names, wait_for_job_state

pytestmark = pytest.mark.stores("sqlite")

VERSIONED_TASK = """
from django_eddyq import task

@task(name="version")
def version():
    return {!r}
"""
PRINT_VERSION = "from shop.tasks import version; print('version:', version.enqueue().result(60))"


@pytest.mark.extended
def test_max_jobs_is_exact_and_every_job_runs_once(workers, ledger):
    enqueue_many(task.prepare(f"{task.name} {key}") for key in range(6) for task in (tasks.quick, tasks.aquick))
    assert "reached --max-jobs 5" in workers.run_burst("--max-jobs", 5).output
    assert list(Counter(entry.pid for entry in ledger.get_entries("start")).values()) == [5, 5, 2]
    assert len(set(ledger.get_values("start"))) == 12


@pytest.mark.extended
def test_max_memory_replaces_a_process_and_lets_its_running_jobs_finish(workers, ledger):
    long_job = tasks.wait_for_stop_or_gate.enqueue("long_job")
    worker = workers.start("--max-memory", 150, "--grace", 0)
    old_pid = ledger.wait_for_entries("start")[0].pid
    assert tasks.quick.enqueue("small").result(30) == old_pid
    leaking_job = tasks.leak_memory.enqueue("leak", 150)
    worker.wait_for_output("over --max-memory 150")
    assert tasks.quick.enqueue("next").result(30) != old_pid
    ledger.open_gate()
    for job in (leaking_job, long_job):
        assert get_error_names(wait_for_job_state(job, "succeeded")) == []
    assert ledger.count_entries("start", key="long_job") == 1


def test_max_memory_below_a_fresh_process_still_lets_jobs_run(workers, ledger):
    enqueue_many(map(tasks.quick.prepare, range(3)))
    workers.run_burst("--max-memory", 1)
    assert sorted(ledger.get_values("start")) == [0, 1, 2]


def test_debug_does_not_accumulate_queries(workers):
    jobs = enqueue_many([tasks.count_logged_queries.prepare()] * 20)
    workers.run_burst("--threads", 1, settings={"DEBUG": True})
    assert {job.result(0) for job in jobs[1:]} == {1}


@pytest.fixture
def editable_app(tmp_path, settings):
    """Create an app whose code can change. Return the path of its tasks.py, and the options that install it."""
    source = tmp_path / "project" / "shop" / "tasks.py"
    source.parent.mkdir(parents=True)
    source.with_name("__init__.py").touch()
    source.write_text(VERSIONED_TASK.format("old"))
    return source, {
        "settings": {"INSTALLED_APPS": [*settings.INSTALLED_APPS, "shop"]},
        "env": {"PYTHONPATH": source.parents[1]},
    }


@pytest.mark.extended
def test_reload_skips_broken_code_and_then_runs_the_new_code(workers, editable_app):
    source, options = editable_app
    worker = workers.start("--reload", **options)
    source.write_text("def broken(:")
    worker.wait_for_output("no longer loads")
    source.write_text(VERSIONED_TASK.format("brand new"))
    worker.wait_for_output("Ready", count=2)
    workers.start_command("shell", "-c", PRINT_VERSION, **options).wait_for_output("version: brand new")
    assert worker.stop() == 0


@pytest.mark.extended
def test_signal_during_a_reload_prevents_the_restart(workers, ledger, editable_app):
    source, options = editable_app
    job = tasks.gated.enqueue("job")
    worker = workers.start("--reload", "--grace", 600, **options)
    ledger.wait_for_entries("start")
    source.write_text(VERSIONED_TASK.format("brand new"))
    worker.wait_for_output("Stopping.")
    worker.send_signal(signal.SIGTERM)
    assert worker.wait(30) == 0
    assert get_error_names(wait_for_job_state(job, "ready", 0)) == ["WorkerStopped"]
