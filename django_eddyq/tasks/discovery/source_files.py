"""Locating and reading a module's source without running it, or its parent packages."""

import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec


def find_module_spec(name: str) -> ModuleSpec | None:
    """Return the spec of the module `name`, or None. Unlike importlib's `find_spec`, it imports no parent package."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    parent_name, _, child_name = name.rpartition(".")
    if not parent_name:
        return find_spec(name) if name else None
    if parent_name in sys.modules:
        return find_spec(name) if hasattr(sys.modules[parent_name], "__path__") else None
    parent = find_module_spec(parent_name)
    if parent is None or parent.submodule_search_locations is None:
        return None
    # With the full name, the spec of a namespace package would look for its parent in sys.modules.
    return PathFinder.find_spec(child_name, list(parent.submodule_search_locations))


def read_source(spec: ModuleSpec | None) -> str | None:
    """Return the source of the module that `spec` describes, or None if it has none."""
    if spec is None or not hasattr(spec.loader, "get_source"):
        return None
    return spec.loader.get_source(spec.name)  # type: ignore[no-any-return, union-attr]
