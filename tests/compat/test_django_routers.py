from types import SimpleNamespace

from django.db import router

from django_eddyq.compat.django_routers import prepend_router
from django_eddyq.models import Schedule


def test_prepended_router_is_consulted_first(settings):
    settings.DATABASE_ROUTERS = [SimpleNamespace(db_for_read=lambda model, **hints: "configured")]
    prepend_router(SimpleNamespace(db_for_read=lambda model, **hints: "prepended"))
    assert router.db_for_read(Schedule) == "prepended"
