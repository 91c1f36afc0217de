"""Tasks that report the schema that they run in."""

import asyncio

from asgiref.sync import async_to_sync, sync_to_async
from django.apps import apps
from django.db import connection, transaction
from django_tenants.utils import schema_context

from django_eddyq import task
from tests.support.ledger import async_wait_for_gate, record_event, wait_for_gate
from tests.worker.cleanup_tasks import query_scalar
from tests.worker.connection_tasks import shared_executor


def get_schema():
    """Return the session's schema, which must be the one that cache keys and file storage would use."""
    selected, actual = connection.schema_name, query_scalar("SELECT current_schema()")
    assert selected == actual
    return actual


def get_notes():
    return apps.get_model("notes.Note").objects


@task(max_attempts=1)
def report_schema():
    return get_schema()


@task(max_attempts=1)
def report_schemas_under_event_loops():
    return {
        "asyncio.run": asyncio.run(sync_to_async(get_schema)()),
        "to_thread": asyncio.run(asyncio.to_thread(get_schema)),
        "async_to_sync": async_to_sync(sync_to_async(get_schema))(),
    }


@task(max_attempts=1)
async def areport_schemas():
    return {
        "event loop": connection.schema_name,
        "sync_to_async": await sync_to_async(get_schema)(),
        "to_thread": await asyncio.to_thread(get_schema),
        "own executor": await sync_to_async(get_schema, thread_sensitive=False, executor=shared_executor)(),
    }


@task(max_attempts=1)
async def areport_schemas_around_gate():
    before = await sync_to_async(get_schema)()
    record_event("waiting")
    await async_wait_for_gate()
    return [before, await sync_to_async(get_schema)(), await asyncio.to_thread(get_schema)]


@task(max_attempts=1)
async def avisit_schemas(schema_names):
    async def visit(schema_name):
        with schema_context(schema_name):
            await asyncio.sleep(0)
            inside = await sync_to_async(get_schema)()
        return [inside, await sync_to_async(get_schema)()]

    return await asyncio.gather(*map(visit, schema_names))


@task(max_attempts=1)
def write_note():
    get_notes().create(text="plain")


@task(max_attempts=1)
async def awrite_note():
    await get_notes().acreate(text="async")


@task(chunk_size=10, chunk_wait=0.2, max_attempts=1)
def report_chunk_schema(items):
    return [get_schema()] * len(items)


@task
def stream_schema():
    yield get_schema()
    yield get_schema()


@task
async def astream_schema():
    yield await sync_to_async(get_schema)()
    yield await sync_to_async(get_schema)()


@task(max_attempts=1)
def enqueue_on_commit():
    with transaction.atomic():
        transaction.on_commit(lambda: record_event("child", key=report_schema.enqueue().id))


def select_schema(schema_name, should_query):
    connection.set_schema(schema_name)
    return get_schema() if should_query else schema_name


@task(max_attempts=1)
def leave_schema_selected(schema_name, should_query):
    return select_schema(schema_name, should_query)


@task(max_attempts=1)
async def aleave_schema_selected(schema_name, should_query):
    await asyncio.to_thread(select_schema, schema_name, should_query)
    return await sync_to_async(select_schema)(schema_name, should_query)


@task(max_attempts=1)
def report_session():
    return query_scalar("SELECT pg_backend_pid()")


@task(max_attempts=1)
async def areport_session():
    return await sync_to_async(query_scalar)("SELECT pg_backend_pid()")


@task(max_attempts=1)
def report_tenant_pk():
    return connection.tenant.pk


@task(max_attempts=1)
def report_content_type_id(gate):
    record_event("waiting", key=gate)
    wait_for_gate(gate)
    return apps.get_model("contenttypes.ContentType").objects.get_for_model(get_notes().model).pk


@task(unique=True)
def reindex(page_id):
    return get_schema()


@task(unique=lambda text: "draft", debounce=True)
def save_draft(text):
    return [get_schema(), text]
