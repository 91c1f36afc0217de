"""Support for django-tenants. The submodules are imported only when that app is installed."""

from typing import Any

from django.apps import apps
from django.db import connections


def get_active_tenant() -> Any:
    """Return the tenant of the caller's connection. Return None in the public schema, or without django-tenants."""
    if not apps.is_installed("django_tenants"):
        return None
    from django_tenants.utils import get_public_schema_name, get_tenant_database_alias

    tenant = getattr(connections[get_tenant_database_alias()], "tenant", None)
    return None if tenant is None or tenant.schema_name == get_public_schema_name() else tenant
