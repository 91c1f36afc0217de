"""The system check for `tasks` modules that cannot be imported."""

from typing import Any

from django.core.checks import CheckMessage, Warning

from django_eddyq import conf
from django_eddyq.compat.django_tasks import InvalidTask
from django_eddyq.tasks import registry


def check_task_modules(**kwargs: Any) -> list[CheckMessage]:
    """Return warning W010 for each import failure. Invalid settings and invalid tasks have their own checks."""
    _, problems = conf.load_config()
    try:
        failures = [] if problems else registry.discover_tasks()
    except InvalidTask:
        return []
    return [
        Warning(
            f"{failure.module_name} could not be imported: {type(failure.error).__name__}: {failure.error}",
            hint="Install the missing module. Workers do not start without it."
            if failure.is_eddyq_module
            else "It does not use django_eddyq or Django's Tasks framework, so workers skip it. "
            "If it is meant for another queue, add this check to SILENCED_SYSTEM_CHECKS.",
            id="django_eddyq.W010",
        )
        for failure in failures
    ]
