"""The private attributes of django-tenants and Django that `compat.django_tenants` replaces."""

import pytest
from django.apps import apps
from django.db import connection
from django_tenants.utils import schema_context

from tests.contrib.tenants.conftest import (  # noqa: F401
    create_tenant,
    install_tenants,
    tenant_delete_receivers,
    tenants,
)

pytestmark = [pytest.mark.stores("postgres"), pytest.mark.usefixtures("tenants")]


@pytest.fixture
def compat(request):
    """The module under test, which can be imported only once django-tenants is installed."""
    request.getfixturevalue("tenants")
    from django_eddyq.compat import django_tenants

    return django_tenants


def test_tenant_and_its_stack_are_confined_to_the_block(compat):
    with schema_context("acme"):
        with compat.isolate_tenant_state():
            assert connection.schema_name == "public"
            # Never exited, as by a task that leaves a tenant selected.
            schema_context("globex").__enter__()
            assert (connection.schema_name, connection.tenant.schema_name) == ("globex", "globex")
            assert len(compat._get_job_value("default", compat._PREVIOUS_TENANTS)) == 1
        assert connection.schema_name == "acme"
    assert connection.schema_name == "public"


def test_search_path_is_remembered_only_for_the_active_tenant(compat, settings):
    settings.TENANT_LIMIT_SET_CALLS = True
    with compat.isolate_tenant_state():
        connection.set_schema("acme")
        connection.cursor().close()
        assert connection.search_path_set_schemas == ["acme", "public"]
    assert connection.search_path_set_schemas is None


def test_content_types_are_cached_per_schema(compat):
    content_types = apps.get_model("contenttypes.ContentType").objects
    with compat.isolate_tenant_state():
        content_types.get_for_model(apps.get_model("notes.Note"))
        assert compat._get_job_value(None, "content_types")["public"]


def test_tenant_queryset_has_every_tenant(compat):
    assert {tenant.schema_name for tenant in compat.get_tenant_queryset("default")} == {"acme", "globex"}
