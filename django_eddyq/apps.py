"""The app's configuration: it registers the system checks, the process-wide hooks and the integrations."""

from django.apps import AppConfig, apps
from django.core import checks
from django.utils.translation import gettext_lazy as _

from django_eddyq.stores.database import fork_safety
from django_eddyq.stores.interfaces import Store
from django_eddyq.stores.redis import namespaces
from django_eddyq.stores.registry import memory_enqueue_listeners
from django_eddyq.tasks.enqueue.middleware_chain import register_integration
from django_eddyq.tasks.middleware import Middleware


class EddyqConfig(AppConfig):
    name = "django_eddyq"
    verbose_name = _("Job queue")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from django_eddyq.checks import check_eddyq
        from django_eddyq.tasks.backend.checks import check_task_modules

        checks.register(check_eddyq, "eddyq")
        checks.register(check_task_modules, "eddyq")
        memory_enqueue_listeners[:] = [_start_memory_pool]
        fork_safety.install_fork_guards()
        namespaces.install_test_hooks()
        if apps.is_installed("django_tenants"):
            from django_eddyq.contrib.tenants.routing import install_router

            install_router()


def _start_memory_pool(store: Store, queues: set[str]) -> None:
    # Imported late: most processes never run a job.
    from django_eddyq.worker.memory_pool import start_memory_workers

    start_memory_workers(store, queues)


def _create_tenant_middleware() -> Middleware:
    from django_eddyq.contrib.tenants.middleware import TenantMiddleware

    return TenantMiddleware()


# Not in ready(): an earlier app's ready() may enqueue a job, and the list of middleware is cached from then on.
register_integration("django_tenants", _create_tenant_middleware)
