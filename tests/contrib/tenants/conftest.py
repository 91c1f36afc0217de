import pytest
from django.apps import apps
from django.core.management import call_command
from django.db import connection
from django.db.models.signals import post_delete, pre_delete

SHARED_APPS = ["django_tenants", "tests.contrib.tenants.customers", "tests.testapp"]
APPS_IN_EVERY_SCHEMA = ["django.contrib.contenttypes", "tests.contrib.tenants.notes"]


@pytest.fixture
def tenant_delete_receivers():
    """Connect django-tenants' receivers for this test only.

    Importing them connects them for every model, and they fail in a later test that has no TENANT_MODEL.
    """
    from django_tenants import signals

    receivers = {pre_delete: signals.tenant_or_domain_pre_delete_guard, post_delete: signals.tenant_delete_callback}
    for signal, receiver in receivers.items():
        signal.connect(receiver)
    yield
    for signal, receiver in receivers.items():
        signal.disconnect(receiver)


@pytest.fixture
def install_tenants(store, settings, tenant_delete_receivers):
    """Turns the test's project, and the workers that it starts, into a django-tenants project."""

    def install_tenants(*, shared=("django_eddyq",), per_tenant=()):
        store.configure_database(ENGINE="django_tenants.postgresql_backend")
        settings.TENANT_MODEL, settings.TENANT_DOMAIN_MODEL = "customers.Customer", "customers.Domain"
        settings.SHARED_APPS = [*SHARED_APPS, *APPS_IN_EVERY_SCHEMA, *shared]
        settings.TENANT_APPS = [*APPS_IN_EVERY_SCHEMA, *per_tenant]
        settings.DATABASE_ROUTERS = ["django_tenants.routers.TenantSyncRouter"]
        settings.INSTALLED_APPS = [*SHARED_APPS, *APPS_IN_EVERY_SCHEMA, "django_eddyq"]
        call_command("migrate_schemas", shared=True, verbosity=0)

    return install_tenants


@pytest.fixture
def create_tenant():
    def create_tenant(schema_name):
        tenant = apps.get_model("customers.Customer")(schema_name=schema_name)
        tenant.save(verbosity=0)
        connection.set_schema_to_public()
        return tenant

    return create_tenant


@pytest.fixture
def tenants(install_tenants, create_tenant):
    """Two tenants, with the schemas acme and globex."""
    install_tenants()
    return create_tenant("acme"), create_tenant("globex")
