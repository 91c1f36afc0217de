"""Keeps the queue's tables in the public schema alone, whether the app is in SHARED_APPS, TENANT_APPS or both.

Workers read only the public schema. A table in a tenant's schema would come first in the search path, and take that
tenant's jobs.
"""

import logging
from typing import Any

from django.apps import AppConfig
from django.db import connections, transaction
from django.db.models.signals import post_migrate
from django_tenants.utils import get_public_schema_name, get_tenant_database_alias

from django_eddyq.compat.django_routers import prepend_router
from django_eddyq.stores.django_database import get_database_alias

logger = logging.getLogger("django_eddyq")

APP_LABEL = "django_eddyq"
UNUSED_TABLE_PREFIX = "unused_"


class PublicSchemaRouter:
    def allow_migrate(self, db: str, app_label: str, **hints: Any) -> bool | None:
        if app_label != APP_LABEL or db != get_tenant_database_alias():
            return None
        if _get_tenant_schema_name(db):
            return False
        return True if db == get_database_alias() else None


def install_router() -> None:
    """Install PublicSchemaRouter, and rename the queue's tables in each tenant schema after it is migrated."""
    prepend_router(PublicSchemaRouter())
    # Senders are matched by id(), which another app's config can take once a test has overridden INSTALLED_APPS.
    post_migrate.connect(_rename_tenant_tables)


def _get_tenant_schema_name(alias: str) -> str | None:
    """Return the schema that the connection `alias` has selected, or None for the public one."""
    schema_name = getattr(connections[alias], "schema_name", None)
    return None if schema_name == get_public_schema_name() else schema_name


def _rename_tenant_tables(app_config: AppConfig, using: str, **kwargs: Any) -> None:
    """Rename the queue's tables in the tenant schema that has just been migrated, if it has any."""
    if app_config.label != APP_LABEL:
        return
    schema_name = _get_tenant_schema_name(using)
    if not schema_name:
        return
    connection = connections[using]
    quote = connection.ops.quote_name
    with transaction.atomic(using), connection.cursor() as cursor:
        cursor.execute(
            "SELECT tablename FROM pg_catalog.pg_tables WHERE schemaname = %s AND tablename = ANY(%s)",
            [schema_name, [model._meta.db_table for model in app_config.get_models()]],
        )
        tables = [table for (table,) in cursor.fetchall()]
        for table in tables:
            new_name = quote(UNUSED_TABLE_PREFIX + table)
            cursor.execute(f"ALTER TABLE {quote(schema_name)}.{quote(table)} RENAME TO {new_name}")
    if tables:
        logger.warning(
            "Schema %r had its own eddyq_* tables, whose jobs no worker reads. They are renamed to %seddyq_*. "
            "Check them for jobs to enqueue again, then drop them.",
            schema_name,
            UNUSED_TABLE_PREFIX,
        )
