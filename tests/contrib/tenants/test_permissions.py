"""A tenant's staff cannot see or change the queue, which holds the jobs of all tenants."""

from types import SimpleNamespace

import pytest
from django.contrib.admin import AdminSite
from django_tenants.utils import schema_context

from django_eddyq.http.access import can_monitor

pytestmark = pytest.mark.stores("postgres")


@pytest.fixture
def superuser_request(rf):
    request = rf.get("/")
    request.user = SimpleNamespace(is_staff=True, is_active=True, has_perm=lambda permission: True)
    return request


@pytest.mark.parametrize(("schema_name", "is_permitted"), [("acme", False), ("public", True)])
def test_superuser_is_admitted_in_the_public_schema_only(
    install_tenants, settings, superuser_request, schema_name, is_permitted
):
    install_tenants()
    admin_apps = ["django.contrib.auth", "django.contrib.admin.apps.SimpleAdminConfig"]
    settings.INSTALLED_APPS = [*settings.INSTALLED_APPS, *admin_apps]
    from django_eddyq.admin import register

    register(site := AdminSite(name="tenants"))
    with schema_context(schema_name):
        permitted = {any(section.get_model_perms(superuser_request).values()) for section in site._registry.values()}
        assert permitted == {is_permitted}
        assert can_monitor(superuser_request) == is_permitted
