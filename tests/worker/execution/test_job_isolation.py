"""No state that one job leaves on its thread or connection reaches the next."""

import pytest

from django_eddyq import JobFailed
from tests.support.waiting import wait_until
from tests.worker import cleanup_tasks as tasks

DEFAULTS = ["nobody", "en-us", "UTC", True, 0]
POOL_OF_ONE = {"OPTIONS": {"pool": {"min_size": 1, "max_size": 1}}}


@pytest.mark.stores(exclude="redis")  # The state is in the database, whichever store has the jobs.
def test_next_job_sees_the_defaults_and_no_uncommitted_write(workers):
    workers.start("--threads", 1)
    for leak_thread_state, leave_autocommit_off, get_thread_state in [
        (tasks.leak_thread_state, tasks.leave_autocommit_off, tasks.get_thread_state),
        (tasks.aleak_thread_state, tasks.aleave_autocommit_off, tasks.aget_thread_state),
    ]:
        for leaking_task, args, error in [
            (leak_thread_state, [True], "boom"),
            (leak_thread_state, [False], "transaction still open"),
            (leave_autocommit_off, [], "transaction still open"),
        ]:
            with pytest.raises(JobFailed, match=error):
                leaking_task.enqueue(*args).result(60)
            assert get_thread_state.enqueue().result(60) == DEFAULTS, leaking_task.name


@pytest.mark.extended
@pytest.mark.stores("postgres")
@pytest.mark.parametrize("database", [{"CONN_MAX_AGE": None}, POOL_OF_ONE], ids=["plain", "pool"])
def test_sql_session_state_ends_with_the_job(workers, database):
    workers.start("--threads", 1, database=database)
    count_locks_sql = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"
    for run_sql in (tasks.run_sql, tasks.arun_sql):
        for change_sql, read_sql, default in [
            ("SET statement_timeout = '77s'", "SHOW statement_timeout", "0"),
            ("/* SELECT */ SET statement_timeout = '77s'", "SHOW statement_timeout", "0"),
            ("SELECT 1; SET lock_timeout = '77s'", "SHOW lock_timeout", "0"),
            ("SELECT set_config('app.tenant', '7', false)", "SELECT current_setting('app.tenant', true)", None),
            ("SELECT pg_try_advisory_lock(7)", count_locks_sql, 0),
            ("CREATE TEMP TABLE scratch (n int)", "SELECT to_regclass('scratch')::text", None),
        ]:
            run_sql.enqueue(change_sql).result(60)
            assert run_sql.enqueue(read_sql).result(60) == default, change_sql
        assert wait_until(lambda: tasks.query_scalar("SELECT pg_try_advisory_xact_lock(7)"))


@pytest.mark.stores("postgres")
@pytest.mark.parametrize("database", [{}, POOL_OF_ONE], ids=["plain", "pool"])
def test_async_job_keeps_its_session_state_across_awaits_and_from_its_neighbours(workers, ledger, database):
    workers.start("--threads", 1, database=database)
    read_sql = "SELECT current_setting('lock_timeout')"
    owner = tasks.query_around_gate.enqueue("SET lock_timeout = '77s'", read_sql)
    ledger.wait_for_entries("waiting")
    neighbour = tasks.arun_sql.enqueue(read_sql)
    wait_until(lambda: neighbour.refresh() or neighbour.state != "ready")
    ledger.open_gate()
    assert owner.result(60) == [None, "77s"]
    assert neighbour.result(60) == "0"
