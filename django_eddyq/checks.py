"""Django system checks of the settings, stores, middleware, tasks and schedules."""

from collections.abc import Iterator
from typing import Any

from django.core.checks import CheckMessage, Error, Warning
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, router
from django.utils.connection import ConnectionDoesNotExist

from django_eddyq import conf
from django_eddyq.compat.django_tasks import InvalidTask
from django_eddyq.stores.django_database import get_database_alias
from django_eddyq.stores.registry import list_stores
from django_eddyq.tasks import middleware
from django_eddyq.tasks.schedules.declarations import get_declared_schedules


def check_eddyq(**kwargs: Any) -> list[CheckMessage]:
    """Report the invalid settings or, if there are none, the results of the checks that depend on them."""
    _, problems = conf.load_config()
    if problems:
        return [Error(problem.message, hint=problem.hint or None, id=problem.id) for problem in problems]
    return [*_check_stores(), *_check_middleware(), *_check_tasks()]


def _check_stores() -> Iterator[CheckMessage]:
    try:
        list_stores()
        _validate_tls_options()
    except (ImproperlyConfigured, ConnectionDoesNotExist) as error:
        yield Error(str(error), id="django_eddyq.E003")
        return
    alias = get_database_alias()
    if not router.allow_migrate(alias, "django_eddyq", model_name="job"):
        yield Error(
            f"Jobs are written to the database {alias!r}, but the routers do not let django_eddyq migrate there.",
            hint=f"Return True from allow_migrate() for the app django_eddyq on {alias!r}.",
            id="django_eddyq.E004",
        )
    if alias != DEFAULT_DB_ALIAS:
        yield Warning(
            f"Jobs are written to the database {alias!r}, so enqueue is not atomic with 'default'.",
            hint=f"A job commits or rolls back only with transaction.atomic(using={alias!r}). Route django_eddyq to "
            "the database of your business data, or enqueue from transaction.on_commit() and silence this check.",
            id="django_eddyq.W001",
        )


def _validate_tls_options() -> None:
    for name, redis_config in conf.get_config().redis.items():
        from django_eddyq.stores.redis.url_options import validate_tls_options  # redis-py is optional.

        validate_tls_options(name, redis_config)


def _check_middleware() -> Iterator[CheckMessage]:
    try:
        middleware.get_installed_middleware()
    except ImproperlyConfigured as error:
        yield Error(str(error), id="django_eddyq.E005")


def _check_tasks() -> Iterator[CheckMessage]:
    try:
        get_declared_schedules()  # Also imports, and so validates, every task.
    except InvalidTask as error:
        yield Error(str(error), id="django_eddyq.E006")
