"""Tasks defined in a script or a shell, which no other process can import."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

from django.core import mail

from django_eddyq.compat.django_tasks import InvalidTask
from django_eddyq.conf import get_config
from django_eddyq.conf.stores import MEMORY_STORE_NAME
from django_eddyq.tasks.base.local_workers import get_locally_served_queues


def is_defined_in_script(function: Callable[..., Any]) -> bool:
    """Return whether importing `function.__module__` in another process would not define `function`."""
    module_name = function.__module__
    if module_name in (None, "__main__", "__mp_main__"):
        return True
    # `manage.py shell` and exec() run code in a namespace that has a module's name but is not that module's.
    namespace = getattr(inspect.unwrap(function), "__globals__", {})
    module_namespace = getattr(sys.modules.get(module_name), "__dict__", None)
    return namespace.get("__name__", "builtins") == module_name and namespace is not module_namespace


def require_local_worker(task_name: str, queue: str) -> None:
    """Raise InvalidTask unless this process itself can run the jobs of `queue`."""
    is_test_run = hasattr(mail, "outbox")  # Django sets it for the duration of a test run, where drain() runs jobs.
    if is_test_run or get_config().get_queue(queue).store == MEMORY_STORE_NAME:
        return
    if queue not in get_locally_served_queues():
        raise InvalidTask(
            f"Cannot enqueue {task_name}: it is defined in a script or shell, so no worker can import it. Move it to "
            "a module such as an app's tasks.py, or enqueue it inside `with Workers():` or on the memory store."
        )
