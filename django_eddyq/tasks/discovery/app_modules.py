"""Importing the `tasks` module of each installed app."""

from importlib import import_module
from typing import NamedTuple

from django.apps import apps
from django.utils.module_loading import module_has_submodule

from django_eddyq.compat.django_tasks import InvalidTask
from django_eddyq.tasks.discovery.source_analysis import is_eddyq_module


class ImportFailure(NamedTuple):
    module_name: str
    error: Exception
    is_eddyq_module: bool  # False for a module that is meant for another queue, such as Celery.


def import_app_task_modules() -> list[ImportFailure]:
    """Import each app's `tasks` module, and return the failures that must not stop commands such as `migrate`.

    Those are a missing dependency, and any error in a module written for another queue. Others are raised.
    """
    failures = []
    for app in apps.get_app_configs():
        if not module_has_submodule(app.module, "tasks"):
            continue
        module_name = f"{app.name}.tasks"
        try:
            import_module(module_name)
        except InvalidTask:
            raise
        except Exception as error:
            uses_eddyq = is_eddyq_module(module_name)
            if uses_eddyq and not isinstance(error, ModuleNotFoundError):
                raise
            failures.append(ImportFailure(module_name, error, uses_eddyq))
    return failures
