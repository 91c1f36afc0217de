"""Patches django-tenants so that the active tenant is a context variable while a job runs.

django-tenants keeps it on the thread's DatabaseWrapper. But one job can use several threads, through the async ORM,
`asyncio.to_thread` or `asyncio.run`, and async jobs of different tenants share those threads. So the attributes that
hold the tenant are replaced by descriptors. Outside a job they read and write the instance, as before.

Import this module only if django-tenants is installed.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

from django.contrib.contenttypes.models import ContentTypeManager
from django.db.models import QuerySet
from django_tenants.postgresql_backend.base import DatabaseWrapper, FakeTenant
from django_tenants.utils import get_public_schema_name, get_tenant_database_alias, get_tenant_model

_PREVIOUS_TENANTS = "_django_tenants_previous_tenants"

# Values by (database alias, attribute name), with the alias None for defaults. It is copied on write, so that the
# concurrent asyncio tasks of one job do not affect each other. None outside a job.
_job_state: ContextVar[dict[tuple[str | None, str], Any] | None] = ContextVar("eddyq_tenant_state", default=None)


def get_tenant_queryset(alias: str) -> QuerySet[Any]:
    """Return all tenants in the database `alias`, including those that the model's default manager hides."""
    return get_tenant_model()._base_manager.using(alias)  # type: ignore[no-any-return]


@contextmanager
def isolate_tenant_state() -> Iterator[None]:
    """Start in the public schema, and confine every change of tenant to the current context and to this block."""
    _install_descriptors()
    public = get_public_schema_name()
    defaults = {
        "tenant": FakeTenant(public),
        "schema_name": public,
        "include_public_schema": True,
        _PREVIOUS_TENANTS: (),
        "content_types": {},
    }
    with _job_state.set({(None, name): value for name, value in defaults.items()}):
        yield


def _get_job_value(alias: str | None, name: str) -> Any:
    state: Any = _job_state.get()
    return state.get((alias, name), state[None, name])


def _set_job_value(alias: str, name: str, value: Any) -> None:
    _job_state.set({**(_job_state.get() or {}), (alias, name): value})


class _InstanceAttribute:
    """A data descriptor that stores its value in the instance's __dict__."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else self.get_value(instance)

    def __set__(self, instance: Any, value: Any) -> None:
        vars(instance)[self.name] = value

    def get_value(self, instance: Any) -> Any:
        return vars(instance)[self.name]


class _JobLocalAttribute(_InstanceAttribute):
    """An attribute of DatabaseWrapper whose value is in `_job_state` while a job runs."""

    def get_value(self, instance: Any) -> Any:
        return super().get_value(instance) if _job_state.get() is None else _get_job_value(instance.alias, self.name)

    def __set__(self, instance: Any, value: Any) -> None:
        if _job_state.get() is None:
            super().__set__(instance, value)
            return
        _set_job_value(instance.alias, self.name, value)
        # django-tenants reads its stack of previous tenants from __dict__, right after it has set a tenant.
        stack = vars(instance).get(_PREVIOUS_TENANTS, [])
        if not isinstance(stack, _JobLocalStack):
            vars(instance)[_PREVIOUS_TENANTS] = _JobLocalStack(instance.alias, stack)


class _JobLocalStack:
    """The tenants that the open `schema_context` and `tenant_context` blocks will restore."""

    def __init__(self, alias: str, stack_outside_jobs: list[Any]) -> None:
        self._alias = alias
        self._stack_outside_jobs = stack_outside_jobs

    def append(self, tenant: Any) -> None:
        if _job_state.get() is None:
            self._stack_outside_jobs.append(tenant)
        else:
            _set_job_value(self._alias, _PREVIOUS_TENANTS, (*_get_job_value(self._alias, _PREVIOUS_TENANTS), tenant))

    def pop(self) -> Any:
        if _job_state.get() is None:
            return self._stack_outside_jobs.pop()
        *remaining, tenant = _get_job_value(self._alias, _PREVIOUS_TENANTS)
        _set_job_value(self._alias, _PREVIOUS_TENANTS, tuple(remaining))
        return tenant


class _SessionSearchPath(_InstanceAttribute):
    """The search path last sent, which TENANT_LIMIT_SET_CALLS does not send again. None if it is another tenant's."""

    def get_value(self, instance: Any) -> Any:
        search_path = super().get_value(instance)
        return search_path if search_path and search_path == instance._get_cursor_search_paths() else None


class _ContentTypeCache(_InstanceAttribute):
    """Content type ids can differ between schemas, and Django's cache is shared by all threads."""

    def get_value(self, instance: Any) -> Any:
        if _job_state.get() is None:
            return super().get_value(instance)
        schema_name = _get_job_value(get_tenant_database_alias(), "schema_name")
        return _get_job_value(None, "content_types").setdefault(schema_name, {})


@cache
def _install_descriptors() -> None:
    for name in ("tenant", "schema_name", "include_public_schema"):
        setattr(DatabaseWrapper, name, _JobLocalAttribute(name))
    DatabaseWrapper.search_path_set_schemas = _SessionSearchPath("search_path_set_schemas")
    ContentTypeManager._cache = _ContentTypeCache("_cache")  # type: ignore[attr-defined]
    initialize, register_hook = DatabaseWrapper.__init__, DatabaseWrapper.on_commit

    @wraps(initialize)
    def initialize_outside_job(connection: Any, *args: Any, **kwargs: Any) -> None:
        # A new wrapper selects the public schema, which must not replace the job's.
        with _job_state.set(None):
            initialize(connection, *args, **kwargs)

    @wraps(register_hook)
    def register_bound_hook(connection: Any, func: Callable[[], Any], robust: bool = False) -> None:
        register_hook(connection, _bind_to_job(func), robust)

    DatabaseWrapper.__init__, DatabaseWrapper.on_commit = initialize_outside_job, register_bound_hook


def _bind_to_job(hook: Callable[[], Any]) -> Callable[[], Any]:
    """Keep the job's tenant for an on_commit `hook` that runs after the job, as under drain() in a TestCase."""
    state = _job_state.get()
    # The outbox finds its own hooks by their type.
    if state is None or not callable(hook) or type(hook).__module__.startswith("django_eddyq."):
        return hook

    @wraps(hook)
    def call_hook() -> Any:
        if _job_state.get() is not None:
            return hook()
        with _job_state.set(state):
            return hook()

    return call_hook
