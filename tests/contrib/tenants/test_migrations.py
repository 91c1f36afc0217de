"""The queue's tables are in the public schema alone, wherever the project lists the app."""

import pytest
from django.core.management import call_command
from django_tenants.utils import schema_context

from tests.contrib.tenants import tasks
from tests.worker.cleanup_tasks import query_scalar

pytestmark = pytest.mark.stores("postgres")

SCHEMAS_WITH_JOB_TABLE = "SELECT array_agg(schemaname::text) FROM pg_tables WHERE tablename = 'eddyq_job'"


def assert_worker_runs_a_tenants_job(workers):
    with schema_context("acme"):
        job = tasks.report_schema.enqueue()
    workers.run_burst()
    assert job.result(0) == "acme"


@pytest.mark.extended
@pytest.mark.parametrize("shared", [["django_eddyq"], []], ids=["both", "tenant-apps-only"])
def test_app_in_tenant_apps_is_migrated_in_the_public_schema(store, install_tenants, create_tenant, workers, shared):
    store.add_database("default", migrated=False)
    install_tenants(shared=shared, per_tenant=["django_eddyq"])
    create_tenant("acme")
    assert query_scalar(SCHEMAS_WITH_JOB_TABLE) == ["public"]
    assert_worker_runs_a_tenants_job(workers)


@pytest.mark.extended
def test_migrating_renames_the_queue_tables_that_a_tenant_already_has(tenants, workers, caplog):
    query_scalar("CREATE TABLE acme.eddyq_job (LIKE public.eddyq_job INCLUDING ALL)")
    with schema_context("acme"):
        tasks.report_schema.enqueue()
    call_command("migrate_schemas", verbosity=0)
    assert query_scalar(SCHEMAS_WITH_JOB_TABLE) == ["public"]
    assert query_scalar("SELECT array_agg(tablename::text) FROM pg_tables WHERE tablename ~ '^unused'") == [
        "unused_eddyq_job"
    ]
    assert query_scalar("SELECT count(*) FROM acme.unused_eddyq_job") == 1
    assert "Schema 'acme' had its own eddyq_* tables" in caplog.text
    assert_worker_runs_a_tenants_job(workers)
