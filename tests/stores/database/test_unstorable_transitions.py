"""An outcome that the database rejects is stored in a simpler form, and delays no other."""

import pytest
from django.core.management import call_command
from django.db import connection

from django_eddyq import JobFailed, Workers, control
from tests.stores.database.sql import run_sql
from tests.support.jobs import claim_as_successes, enqueue_noop_jobs, get_default_store
from tests.support.waiting import wait_until
from tests.testapp.tasks import echo, fail

pytestmark = pytest.mark.stores("postgres", "mariadb")

fail_once = fail.using(max_attempts=1)


@pytest.mark.stores("postgres")
@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_jobs_run_and_fail_in_a_database_that_is_not_utf8(store, configure, encoding):
    name = f"{connection.settings_dict['NAME']}_{encoding.lower()}"
    store.server.run_sql(f"CREATE DATABASE {name} ENCODING '{encoding}' TEMPLATE template0")
    store.configure_database(NAME=name)
    call_command("migrate", "django_eddyq", verbosity=0)
    configure(QUEUES={"café": {}})
    options = {"queue_name": "café", "group": "crème", "tags": ["日本"], "metadata": {"日本": "🎉"}}
    messages = ["x" * 5000, "日本" * 5000, "café"]

    failures = [fail_once.using(**options).enqueue(message) for message in messages]
    success = echo.using(unique="日本", **options).enqueue("日本 🎉")
    with Workers():
        assert success.result(20) == "日本 🎉"
        for job, message in zip(failures, messages, strict=True):
            with pytest.raises(JobFailed, match=message[:100]):
                job.result(20)
    assert len(control.jobs(state="failed")) == 3


@pytest.mark.parametrize("column", ["result", "history"])
def test_a_value_that_violates_a_constraint_fails_only_its_own_job(store, configure, column):
    configure(LEASE=5)
    run_sql(f"ALTER TABLE eddyq_job ADD CONSTRAINT is_short CHECK (length({column}) < 1500)")
    rejected = (echo if column == "result" else fail_once).enqueue("x" * 5000)
    others = [echo.enqueue(number) for number in range(5)]
    with Workers():
        assert [job.result(20) for job in others] == list(range(5))
        with pytest.raises(JobFailed, match="cannot store its result" if column == "result" else "ValueError: xxx"):
            rejected.result(20)
        wait_until(lambda: "outcome_simplified" in [problem.code for problem in control.health().reasons])
    assert rejected.record.attempts == 1


def test_an_outcome_that_is_rejected_in_every_form_is_reported_and_kept(store):
    run_sql("ALTER TABLE eddyq_job ADD CONSTRAINT never_ends CHECK (priority = 0 OR finished_at IS NULL)")
    rejected = echo.using(priority=1).enqueue("kept")
    with Workers():
        assert echo.enqueue(1).result(20) == 1
        assert "never_ends" in wait_until(get_default_store().stats.list_server_warnings)[0]
        assert echo.enqueue(2).result(20) == 2
        run_sql("ALTER TABLE eddyq_job DROP CONSTRAINT never_ends")
        assert rejected.result(20) == "kept"


@pytest.mark.stores("mariadb")
def test_results_beyond_max_allowed_packet_are_split_or_fail_their_own_job(store):
    ((original,),) = run_sql("SELECT @@max_allowed_packet")
    enqueue_noop_jobs(4)
    sizes, database_store = [40_000, 40_000, 40_000, 200_000], get_default_store()
    successes = [(*success[:4], f'"{"x" * size}"') for success, size in zip(claim_as_successes(4), sizes, strict=True)]
    run_sql("SET GLOBAL max_allowed_packet = 65536")
    try:
        with database_store.use_dedicated_connection(), database_store.translate_store_errors():
            database_store.get_time()
            assert database_store.claims.complete_jobs(successes) == 4
    finally:
        run_sql(f"SET GLOBAL max_allowed_packet = {original}")
    assert [job.state for job in database_store.jobs.get([success[0] for success in successes])] == [
        "succeeded"
    ] * 3 + ["failed"]
