"""Runs each job in the schema that enqueued it."""

import logging
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from asgiref.sync import sync_to_async
from django.db import InterfaceError, OperationalError, connections
from django.db.models import BooleanField, Func
from django_tenants.utils import get_tenant_database_alias

from django_eddyq.compat.django_tenants import get_tenant_queryset, isolate_tenant_state
from django_eddyq.contrib.tenants import get_active_tenant
from django_eddyq.domain.errors import Fail, Snooze
from django_eddyq.tasks.base.call import Call
from django_eddyq.tasks.base.keys import add_key_scope
from django_eddyq.tasks.context import TaskContext
from django_eddyq.tasks.enqueue.middleware_chain import OutgoingJob, is_firing_schedule
from django_eddyq.tasks.middleware import Middleware

logger = logging.getLogger("django_eddyq")

METADATA_KEY = "django_tenants"
LOOKUP_RETRY_DELAY_SECONDS = 5.0


class TenantNotFound(Fail):
    """The tenant that enqueued the job, or its schema, no longer exists."""


class SchemaExists(Func):
    template = "EXISTS (SELECT FROM pg_catalog.pg_namespace WHERE nspname = %(expressions)s)"
    output_field = BooleanField()


class TenantMiddleware(Middleware):
    """Precedes all of EDDYQ["MIDDLEWARE"] when django_tenants is installed."""

    @contextmanager
    def enqueue(self, jobs: Sequence[OutgoingJob]) -> Iterator[None]:
        reference = None if is_firing_schedule.get() else _get_tenant_reference()
        for job in jobs:
            # Metadata that was copied from another job must not select the tenant.
            job.metadata.pop(METADATA_KEY, None)
            if reference:
                job.metadata[METADATA_KEY] = reference
                # Separate from `unique_scope`, which the project's middleware may overwrite.
                attributes = add_key_scope(job.call.attributes, f"{METADATA_KEY}\n{reference['schema']}")
                job.call = Call(job.call.task, attributes, job.call.payload)
        yield

    @contextmanager
    def execute(self, context: TaskContext) -> Iterator[None]:
        with isolate_tenant_state():
            if reference := context.metadata.get(METADATA_KEY):
                _activate_tenant(reference)
            yield

    @asynccontextmanager
    async def aexecute(self, context: TaskContext) -> AsyncIterator[None]:
        with isolate_tenant_state():
            if reference := context.metadata.get(METADATA_KEY):
                await sync_to_async(_activate_tenant)(reference)
            yield


def _get_tenant_reference() -> dict[str, str] | None:
    """Return the active tenant's schema name, and its primary key if known. Return None in the public schema."""
    if (tenant := get_active_tenant()) is None:
        return None
    # schema_context() activates a placeholder that has no primary key.
    primary_key = getattr(tenant, "pk", None)
    return {"schema": tenant.schema_name} | ({} if primary_key is None else {"pk": str(primary_key)})


def _activate_tenant(reference: dict[str, str]) -> None:
    """Select the schema of the tenant in `reference`. Raise TenantNotFound, or Snooze if the lookup fails."""
    connection: Any = connections[get_tenant_database_alias()]
    # The primary key follows a renamed schema, and excludes a new tenant that has taken a deleted one's schema name.
    lookup = {"pk": reference["pk"]} if "pk" in reference else {"schema_name": reference["schema"]}
    tenants = get_tenant_queryset(connection.alias).filter(**lookup)
    try:
        tenant = tenants.annotate(eddyq_schema_exists=SchemaExists("schema_name")).first()
    except (OperationalError, InterfaceError) as error:
        logger.warning(
            "The lookup of tenant %r failed, so its job is retried in %g s without spending an attempt: %s",
            reference["schema"],
            LOOKUP_RETRY_DELAY_SECONDS,
            error,
        )
        raise Snooze(LOOKUP_RETRY_DELAY_SECONDS) from error
    if tenant is None:
        raise TenantNotFound(f"The job was enqueued in schema {reference['schema']!r}, whose tenant no longer exists.")
    # PostgreSQL skips a missing schema in the search path, so the job would use the public schema's tables.
    if not tenant.eddyq_schema_exists:
        raise TenantNotFound(f"The job belongs to a tenant whose schema {tenant.schema_name!r} does not exist.")
    connection.set_tenant(tenant)
