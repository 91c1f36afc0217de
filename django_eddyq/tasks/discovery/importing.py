"""Imports a module or object whose name was read from a store, without running code that is unrelated to tasks."""

import sys
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

from django_eddyq.tasks.discovery.source_analysis import has_task_declarations
from django_eddyq.tasks.discovery.source_files import find_module_spec, read_source


def import_task_module(name: str) -> ModuleType | None:
    """Import the module `name` if its source declares a task. Otherwise return None."""
    return _import_if_accepted(name, lambda source: has_task_declarations(name, source))


def import_defined_object(path: str) -> Any:
    """Return the object at `path` if its module defines it rather than imports it. Otherwise return None."""
    module_name, _, attribute = path.rpartition(".")
    module = _import_if_accepted(module_name, lambda source: attribute in source)
    value = getattr(module, attribute, None)
    return value if getattr(value, "__module__", None) == module_name else None


def _import_if_accepted(name: str, accepts_source: Callable[[str], bool]) -> ModuleType | None:
    """Import the module `name`, unless it is missing, a script, part of Python, or `accepts_source` rejects it."""
    parts = name.split(".")
    is_valid_name = all(part.isidentifier() and not part.startswith("__") for part in parts)
    if not is_valid_name or parts[0] in sys.stdlib_module_names:
        return None
    if name not in sys.modules:
        spec = find_module_spec(name)
        if spec is None or not hasattr(spec.loader, "get_source"):
            return None
        # A deployment without source files cannot be inspected.
        source = read_source(spec)
        if source is not None and not accepts_source(source):
            return None
    return import_module(name)
