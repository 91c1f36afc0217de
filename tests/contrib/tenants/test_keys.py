"""Under django-tenants, unique and debounce keys apply within one schema."""

import pytest
from django_tenants.utils import schema_context, tenant_context

from django_eddyq.testing import drain
from tests.contrib.tenants import tasks

pytestmark = pytest.mark.stores("postgres")

SCHEMAS = ["acme", "globex", "public"]


@pytest.mark.parametrize("store_name", ["database", "redis", "memory"])
def test_each_tenant_has_its_own_keys(tenants, configure, redis_server, store_name):
    configure(
        DEFAULT_STORE=store_name, STORES={"redis": {"URL": redis_server.get_url()}, "memory": {"AUTOSTART": False}}
    )
    for is_duplicate in (False, True):
        for schema_name in SCHEMAS:
            with schema_context(schema_name):
                assert tasks.reindex.enqueue(1).duplicate == is_duplicate
                assert tasks.save_draft.enqueue(f"{schema_name} {is_duplicate}").duplicate == is_duplicate
    with tenant_context(tenants[0]):
        assert tasks.reindex.enqueue(1).duplicate
    results = [job.return_value for job in drain()]
    assert sorted(result for result in results if isinstance(result, str)) == SCHEMAS
    assert sorted(result for result in results if isinstance(result, list)) == [[s, f"{s} True"] for s in SCHEMAS]


def test_unique_scope_of_the_projects_middleware_applies_within_a_tenant(tenants, configure):
    configure(MIDDLEWARE=["tests.tasks.enqueue.test_unique_scope.ScopeMiddleware"])
    for schema_name in SCHEMAS:
        with schema_context(schema_name):
            jobs = [tasks.reindex.using(metadata={"scope": scope}).enqueue(1) for scope in "aba"]
        assert [job.duplicate for job in jobs] == [False, False, True]
