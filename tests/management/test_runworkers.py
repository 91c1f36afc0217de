"""What runworkers accepts, prints and refuses."""

import multiprocessing
import re

import pytest
from django.core.management import CommandError, call_command
from django.db import connection

from django_eddyq import enqueue_many
from tests.support.marks import on_postgres_and_redis, on_sqlite_only
from tests.worker import process_tasks as tasks
from tests.worker.host_app.apps import build_host_settings
from tests.worker.process_tasks import get_error_names, wait_for_job_state


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--processes", "0", "--processes.*whole number"),
        ("--threads", "-1", "--threads.*whole number"),
        ("--threads", "many", "--threads.*'many'"),
        ("--async-slots", "1000000", "--async-slots.*between 1 and"),
        ("--grace", "-1", "--grace.*zero or more"),
        ("--grace", "nan", "--grace.*seconds"),
        ("--max-jobs", "1.5", "--max-jobs.*whole number"),
        ("--max-memory", "1G", "--max-memory.*whole number"),
        ("--queues", "defualt", "defualt.*Did you mean 'default'"),
        ("--queues", "", "--queues"),
    ],
)
def test_bad_option_is_refused_by_name(option, value, message):
    with pytest.raises(CommandError, match=message):
        call_command("runworkers", f"{option}={value}")
    with pytest.raises(CommandError, match=message):
        call_command("runworkers", **{option[2:].replace("-", "_"): value})


@pytest.mark.extended
@on_sqlite_only
def test_default_is_one_process_on_every_queue_however_many_cpus_the_host_has(workers, configure):
    configure(QUEUES={"mail": {}})
    worker = workers.start_command("runworkers").wait_until_ready()
    assert len(worker.get_child_pids()) == 1
    assert "1 process, each with 8 threads and 100 async slots" in worker.output
    assert re.search(r"Queues on database.*: default, mail\n", worker.output)
    assert worker.stop() == 0
    assert worker.output.endswith("Stopped.\n")


@pytest.mark.extended
@on_sqlite_only
def test_options_set_the_queues_and_how_many_jobs_run_at_once(workers, ledger, configure):
    configure(QUEUES={"mail": {}})
    unserved = tasks.quick.enqueue("unserved")
    worker = workers.start("--processes", 2, "--threads", 2, "--queues", "mail")
    jobs = enqueue_many(tasks.gated.using(queue_name="mail").prepare(key) for key in range(6))
    pids = [entry.pid for entry in ledger.wait_for_entries("start", 4)]
    assert sorted(pids) == sorted(worker.get_child_pids() * 2)
    assert "2 processes, each with 2 threads" in worker.output
    assert re.search(r"Queues on database.*: mail\n", worker.output)
    ledger.open_gate()
    for job in jobs:
        wait_for_job_state(job, "succeeded")
    unserved.refresh()
    assert unserved.state == "ready"


@pytest.mark.extended
@on_postgres_and_redis
def test_burst_runs_what_is_due_with_its_retries_and_logs_one_line_for_each_failure(workers):
    later = tasks.noop.using(run_after=3600).enqueue()
    failing = tasks.raise_multiline_error.enqueue()
    due = enqueue_many(task.prepare(key) for key in range(20) for task in (tasks.quick, tasks.aquick))
    output = workers.run_burst().output
    for job in (later, failing, *due):
        job.refresh()
    assert (later.state, failing.state, {job.state for job in due}) == ("scheduled", "failed", {"succeeded"})
    retried, failed = [
        line for line in output.splitlines() if "raise_multiline_error" in line and not line.startswith(" ")
    ]
    assert f"Job {failing.id} (tests.worker.process_tasks.raise_multiline_error, queue default, attempt 1)" in retried
    assert "will be retried" in retried
    assert failed.endswith(r"attempt 2) failed for good: ValueError: card\ndeclined")
    assert output.count("Traceback") == 1


@on_sqlite_only
def test_burst_with_nothing_to_do_exits_and_is_silent_at_verbosity_zero(workers):
    assert workers.run_burst("--verbosity", 0).output == ""


@pytest.mark.stores("sqlite", "postgres")
def test_unapplied_migrations_are_refused_and_left_unapplied(workers, store):
    store.add_database("default", migrated=False)
    for process in [workers.start_command(command) for command in ("runworkers", "runscheduler")]:
        assert process.wait() == 1
        assert "unapplied migrations. Run: python manage.py migrate" in process.output
        assert "Traceback" not in process.output
    assert connection.introspection.table_names() == []


@on_sqlite_only
def test_unreachable_database_fails_a_burst_and_is_awaited_by_a_service_that_can_be_stopped(workers, tmp_path):
    missing = {"NAME": str(tmp_path / "unmounted" / "db.sqlite3")}
    burst, service = (workers.start(*arguments, database=missing, wait=False) for arguments in (["--burst"], []))
    assert burst.wait() == 1
    assert "Cannot reach the database 'default'" in burst.output
    service.wait_for_output("Waiting for the database 'default'")
    assert service.stop() == 0


@on_sqlite_only
@pytest.mark.parametrize(
    ("blocker", "other"), [(tasks.gated, tasks.aquick), (tasks.agated, tasks.quick)], ids=["threads", "async"]
)
def test_full_slots_of_one_kind_do_not_hold_up_the_other_kind_on_the_same_queue(workers, ledger, blocker, other):
    workers.start("--threads", 2, "--async-slots", 2)
    blocked = enqueue_many(blocker.prepare(key) for key in range(2))
    ledger.wait_for_entries("start", 2)
    wait_for_job_state(other.enqueue("other"), "succeeded")
    assert ledger.count_entries("end") == 0
    ledger.open_gate()
    assert [get_error_names(wait_for_job_state(job, "succeeded")) for job in blocked] == [[], []]


@on_sqlite_only
def test_worker_needs_neither_fork_nor_alarms(workers):
    job = tasks.wait_for_stop_or_gate.using(timeout=0.2, max_attempts=1).enqueue("slow")
    workers.run_burst(settings=build_host_settings(remove_attributes=["fork", "SIGALRM", "alarm", "setitimer"]))
    assert get_error_names(job) == ["JobTimeout"]


@pytest.mark.extended
@on_sqlite_only
def test_task_may_use_multiprocessing_as_it_would_anywhere_else(workers):
    forked, default = tasks.use_process_pool.enqueue("fork"), tasks.use_process_pool.enqueue(None)
    spawned = tasks.use_process_pool.enqueue("spawn")
    workers.run_burst("--threads", 1)
    assert forked.result(0) == ["fork", ["Order 1", "Order 2"]]
    assert spawned.result(0) == ["spawn", ["1", "2"]]
    assert default.result(0) == [multiprocessing.get_all_start_methods()[0], ["1", "2"]]
