"""Under django-tenants a job runs in the schema that enqueued it."""

import pytest
from django.apps import apps
from django.db import connection, transaction
from django_tenants.utils import schema_context, schema_rename, tenant_context

from django_eddyq import JobFailed, Workers, control, enqueue_batch, enqueue_many, get_job
from django_eddyq.testing import drain
from tests.contrib.tenants import tasks
from tests.contrib.tenants.atomic_tasks import write_note_atomically
from tests.worker.cleanup_tasks import query_scalar
from tests.worker.process_tasks import wait_for_job_state

pytestmark = pytest.mark.stores("postgres")

SCHEMAS = ["acme", "globex", "public"]
with_and_without_set_limit = pytest.mark.parametrize("limit_set_calls", [False, True], ids=["set-always", "set-once"])


def enqueue_in_schema(schema_name, task, *args):
    with schema_context(schema_name):
        return task.enqueue(*args)


def count_notes():
    return {schema_name: query_scalar(f"SELECT count(*) FROM {schema_name}.notes_note") for schema_name in SCHEMAS}


def enqueue_every_kind():
    """Return each job, with the schema that enqueued it."""
    jobs = []
    for schema_name in SCHEMAS * 2:
        with schema_context(schema_name):
            batch = enqueue_batch([tasks.report_schema.prepare()], on_complete=tasks.report_schema.prepare())
            created = [
                *batch.jobs(),
                batch.callback(),
                tasks.report_schemas_under_event_loops.enqueue(),
                tasks.areport_schemas.enqueue(),
                tasks.report_chunk_schema.enqueue(1),
                tasks.stream_schema.enqueue(),
                tasks.astream_schema.enqueue(),
            ]
        jobs += [(job, schema_name) for job in created]
    return jobs


def assert_ran_in_own_schema(jobs):
    for job, schema_name in jobs:
        result = list(job.stream(timeout=30)) if "stream" in job.task_name else job.result(30)
        reported = list(result.values()) if isinstance(result, dict) else result
        assert set(reported if isinstance(reported, list) else [reported]) == {schema_name}, (job.task_name, result)


@pytest.mark.extended
@with_and_without_set_limit
def test_every_kind_of_task_runs_in_its_schema(tenants, workers, settings, limit_set_calls):
    settings.TENANT_LIMIT_SET_CALLS = limit_set_calls
    jobs = enqueue_every_kind()
    jobs += [(enqueue_in_schema(schema_name, write_note_atomically), schema_name) for schema_name in SCHEMAS]
    workers.start("--threads", 2)
    assert_ran_in_own_schema(jobs)
    assert count_notes() == dict.fromkeys(SCHEMAS, 1)


@pytest.mark.extended
def test_redis_jobs_run_in_their_schema_with_and_without_the_outbox(tenants, workers, configure, redis_server):
    configure(DEFAULT_STORE="redis", STORES={"redis": {"URL": redis_server.get_url()}})
    jobs = enqueue_every_kind()
    with transaction.atomic():
        jobs += [(enqueue_in_schema(schema_name, tasks.report_schema), schema_name) for schema_name in SCHEMAS]
    with transaction.atomic():
        jobs.append((enqueue_in_schema("globex", tasks.report_schema), "globex"))
        connection.run_on_commit.clear()  # As if the process had died before the push.
    workers.start("--threads", 2)
    assert_ran_in_own_schema(jobs)


@pytest.mark.extended
def test_in_process_workers_leave_the_callers_schema_alone(tenants):
    jobs = enqueue_every_kind()
    with schema_context("acme"), Workers(threads=2):
        assert_ran_in_own_schema(jobs)
        assert tasks.get_schema() == "acme"


@pytest.mark.extended
@with_and_without_set_limit
def test_drain_runs_jobs_in_their_schema_and_restores_the_tests(tenants, ledger, settings, limit_set_calls):
    settings.TENANT_LIMIT_SET_CALLS = limit_set_calls
    with tenant_context(tenants[0]), transaction.atomic():
        jobs = enqueue_every_kind()
        enqueue_in_schema("globex", tasks.enqueue_on_commit)
        enqueue_in_schema("globex", tasks.leave_schema_selected, "public", True)
        drain()
        assert (connection.tenant, tasks.get_schema()) == (tenants[0], "acme")
        assert_ran_in_own_schema([*jobs, (get_job(*ledger.get_values("child")), "globex")])


@pytest.mark.extended
@with_and_without_set_limit
def test_async_jobs_of_different_tenants_share_one_thread(tenants, workers, ledger, settings, limit_set_calls):
    settings.TENANT_LIMIT_SET_CALLS = limit_set_calls
    jobs = [
        (enqueue_in_schema(schema_name, tasks.areport_schemas_around_gate), schema_name) for schema_name in SCHEMAS * 3
    ]
    visitor = enqueue_in_schema("acme", tasks.avisit_schemas, ["globex", "public"])
    workers.start("--threads", 1)
    ledger.wait_for_entries("waiting", len(jobs))
    ledger.open_gate()
    assert_ran_in_own_schema(jobs)
    assert visitor.result(30) == [["globex", "acme"], ["public", "acme"]]


@pytest.mark.extended
def test_set_schema_does_not_reach_a_later_job(tenants, workers):
    workers.start("--threads", 1)
    for should_query in (False, True):
        assert tasks.leave_schema_selected.enqueue("acme", should_query).result(30) == "acme"
        assert tasks.report_schema.enqueue().result(30) == "public"
        assert tasks.aleave_schema_selected.enqueue("acme", should_query).result(30) == "acme"
        assert set(tasks.areport_schemas.enqueue().result(30).values()) == {"public"}


@pytest.mark.extended
def test_jobs_of_different_tenants_reuse_a_connection(tenants, workers):
    jobs_by_task = [
        [enqueue_in_schema(schema_name, task) for schema_name in SCHEMAS * 10]
        for task in (tasks.report_session, tasks.areport_session)
    ]
    workers.run_burst("--threads", 1)
    for jobs in jobs_by_task:
        # A loaded machine may leave the thread idle for long enough to disconnect.
        assert len({job.result(30) for job in jobs}) <= 5


@pytest.mark.extended
def test_concurrent_jobs_get_the_content_types_of_their_own_schema(tenants, workers, ledger):
    content_types = apps.get_model("contenttypes.ContentType").objects
    for schema_name, content_type_id in [("acme", 101), ("globex", 202)]:
        with schema_context(schema_name):
            content_types.filter(model="note").update(id=content_type_id)
    first, second = (
        enqueue_in_schema(schema_name, tasks.report_content_type_id, schema_name) for schema_name in SCHEMAS[:2]
    )
    workers.start("--threads", 2)
    ledger.wait_for_entries("waiting", 2)
    ledger.open_gate("acme")
    assert first.result(30) == 101
    ledger.open_gate("globex")
    assert second.result(30) == 202


def test_schedules_run_in_the_public_schema(tenants):
    with schema_context("acme"):
        control.add_schedule("report", tasks.report_schema.prepare(), every=60)
        control.run_schedule("report")
        jobs = drain(advance=60)
    assert [job.return_value for job in jobs] == ["public", "public"]


def test_metadata_copied_from_another_job_does_not_select_the_tenant(tenants):
    copied = tasks.report_schema.using(metadata=enqueue_in_schema("acme", tasks.report_schema).metadata)
    jobs = [enqueue_in_schema(schema_name, copied) for schema_name in SCHEMAS]
    drain()
    assert [job.result(0) for job in jobs] == SCHEMAS


def test_job_sees_the_tenant_instance_and_follows_a_renamed_schema(tenants):
    by_schema_name = enqueue_in_schema("globex", tasks.report_tenant_pk)
    with tenant_context(tenants[0]):
        by_instance = tasks.report_schema.enqueue()
    schema_rename(tenants[0], "initech")
    drain()
    assert [by_schema_name.result(0), by_instance.result(0)] == [tenants[1].pk, "initech"]


@pytest.mark.extended
@pytest.mark.parametrize("removed", ["row", "schema", "row and schema", "row, for another tenant's"])
def test_job_of_a_deleted_tenant_fails_without_running(tenants, create_tenant, workers, removed):
    with tenant_context(tenants[0]):
        jobs = enqueue_many(task.using(max_attempts=5).prepare() for task in (tasks.write_note, tasks.awrite_note))
    if "row" in removed:
        tenants[0].delete()
    if "schema" in removed:
        query_scalar("DROP SCHEMA acme CASCADE")
    if "another" in removed:
        create_tenant("acme")
    workers.run_burst()
    for job in jobs:
        with pytest.raises(JobFailed, match="TenantNotFound.*'acme'"):
            job.result(0)
        assert job.attempts == 1
    assert query_scalar("SELECT count(*) FROM public.notes_note") == 0
    assert "schema" in removed or query_scalar("SELECT count(*) FROM acme.notes_note") == 0


@pytest.mark.extended
def test_failed_tenant_lookup_spends_no_attempt(tenants, workers):
    job = enqueue_in_schema("acme", tasks.report_schema)
    with transaction.atomic():
        query_scalar("LOCK TABLE customers_customer")
        workers.start(database={"OPTIONS": {"options": "-c lock_timeout=200"}})
        wait_for_job_state(job, "scheduled")
    job.retry()
    assert (job.result(30), job.attempts) == ("acme", 1)


def test_project_without_the_app_imports_no_tenant_code_and_stores_no_metadata(workers):
    script = (
        "import sys, django; django.setup()\n"
        "from django_eddyq.testing import drain; from tests.testapp.tasks import noop\n"
        "noop.enqueue(); assert [job.metadata for job in drain()] == [{}]\n"
        "assert not [name for name in sys.modules if 'tenants' in name]"
    )
    assert workers.start_python("-c", script).wait() == 0
