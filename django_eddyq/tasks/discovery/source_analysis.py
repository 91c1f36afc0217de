"""Deciding from a module's source, without running it, whether importing it declares tasks.

The search starts at the module's decorators and module-level calls, and follows each name to its definition, across
imports, until it reaches a `task` decorator. That finds a project's own wrappers under any name.
"""

import ast
import sys
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.util import resolve_name

from django_eddyq.tasks.discovery.source_files import find_module_spec, read_source

MAX_VISITED_NAMES = 2000
_FRAMEWORK_PREFIXES = ("django_eddyq.", "django_tasks.", "django.tasks.")


@lru_cache(maxsize=256)
def has_task_declarations(module_name: str, source: str) -> bool:
    """Return whether `source`, the code of `module_name`, applies a task decorator. Raises SyntaxError."""
    module = _ModuleSource(module_name, source)
    # The name alone is enough, since a decorator may be looked up at run time.
    is_named_like_task = any("task" in name.rpartition(".")[2].lower() for name in module.find_decorator_names())
    return is_named_like_task or _reaches_task_decorator(module)


def is_eddyq_module(module_name: str) -> bool:
    """Return whether the module `module_name` is written for this queue, as opposed to another such as Celery.

    It is if it imports the queue or a Tasks framework, or if it or a module that it imports declares tasks with them.
    """
    if (module := _parse_module(module_name)) is None:
        return True  # Without its source, assume that it is.
    paths = module.get_imported_paths()
    if any(f"{path}.".startswith(_FRAMEWORK_PREFIXES) for path in paths):
        return True
    imported_names: set[str] = set()
    for path in paths:
        if not _is_library_path(path):
            # The path names either a module or an attribute of one.
            imported_names.update([path, path.rpartition(".")[0]])
    candidates = [module, *map(_parse_module, imported_names)]
    return any(_reaches_task_decorator(candidate) for candidate in candidates if candidate)


def _is_library_path(path: str) -> bool:
    package = path.partition(".")[0]
    return package == "django" or package in sys.stdlib_module_names


def _parse_module(name: str) -> _ModuleSource | None:
    """Return None if the module `name` is missing, has no source, or does not parse."""
    with suppress(ImportError, SyntaxError, ValueError):
        if (source := read_source(find_module_spec(name))) is not None:
            return _ModuleSource(name, source)
    return None


def _reaches_task_decorator(module: _ModuleSource) -> bool:
    """Search breadth-first, from the names that `module` calls at import time, for a framework's `task`."""
    names = [*module.find_decorator_names(), *module.find_callee_names()]
    pending = deque(f"{module.name}.{name}" for name in names)
    modules: dict[str, _ModuleSource | None] = {module.name: module}
    visited: set[str] = set()
    while pending and len(visited) < MAX_VISITED_NAMES:
        if (path := pending.popleft()) in visited:
            continue
        visited.add(path)
        if path.startswith(_FRAMEWORK_PREFIXES):
            if path.endswith(".task"):
                return True
        elif not _is_library_path(path):
            pending.extend(_find_references(path, modules))
    return False


def _find_references(path: str, modules: dict[str, _ModuleSource | None]) -> Iterator[str]:
    """Yield the absolute dotted paths that the definition of `path` uses. `modules` caches parsed modules."""
    parts = path.split(".")
    for index in range(1, len(parts)):
        if (module_name := ".".join(parts[:index])) not in modules:
            modules[module_name] = _parse_module(module_name)
        if module := modules[module_name]:
            yield from module.find_references(parts[index], parts[index + 1 :])


class _ModuleSource:
    """A parsed module, with its module-level definitions and its imports indexed by name."""

    def __init__(self, name: str, source: str) -> None:
        self.name = name
        tree = ast.parse(source)
        self._import_time_nodes = list(_walk_import_time_nodes(tree))
        self._definitions: dict[str, list[ast.AST]] = defaultdict(list)
        # Local name to absolute paths, including imports inside functions. Star imports are under "*".
        self._imports: dict[str, list[str]] = defaultdict(list)
        for node in self._import_time_nodes:
            match node:
                case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                    # Without its decorators: calling a task does not declare one.
                    self._definitions[node.name] += [*node.body, *getattr(node, "bases", ())]
                case ast.Assign(targets=[ast.Name(id=target), *_]) | ast.AnnAssign(target=ast.Name(id=target)):
                    self._definitions[target] += [node.value] if node.value else []
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                self._add_import(node)

    def get_imported_paths(self) -> list[str]:
        return [path for paths in self._imports.values() for path in paths]

    def find_decorator_names(self) -> list[str]:
        decorators = [item for node in self._import_time_nodes for item in getattr(node, "decorator_list", ())]
        return [name for decorator in decorators for name in _find_names(_get_callee(decorator))]

    def find_callee_names(self) -> list[str]:
        calls = [node for node in self._import_time_nodes if isinstance(node, ast.Call)]
        return [name for call in calls for name in _find_names(call.func)]

    def find_references(self, name: str, attributes: list[str]) -> Iterator[str]:
        """Yield the absolute dotted paths that this module's `name`, followed by `attributes`, leads to."""
        for path in self._imports.get(name, ()):
            yield ".".join([path, *attributes])
        for node in self._definitions.get(name, ()):
            yield from (f"{self.name}.{used}" for used in _find_names(node))
        if name not in self._imports and name not in self._definitions:
            yield from (".".join([path, name, *attributes]) for path in self._imports.get("*", ()))

    def _add_import(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            if isinstance(node, ast.Import):
                path = alias.name if alias.asname else alias.name.partition(".")[0]
                self._imports[alias.asname or path].append(path)
                continue
            with suppress(ImportError):  # A relative import beyond the top-level package.
                origin = resolve_name("." * node.level + (node.module or ""), self._get_package() if node.level else "")
                path = origin if alias.name == "*" else f"{origin}.{alias.name}"
                self._imports[alias.asname or alias.name].append(path)

    def _get_package(self) -> str:
        spec = find_module_spec(self.name)
        return self.name if spec and spec.submodule_search_locations is not None else self.name.rpartition(".")[0]


def _walk_import_time_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the nodes below `node` that are outside function definitions, and those definitions themselves."""
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
            yield from _walk_import_time_nodes(child)


def _get_callee(decorator: ast.expr) -> ast.expr:
    return _get_callee(decorator.func) if isinstance(decorator, ast.Call) else decorator


def _find_names(node: ast.AST) -> Iterator[str]:
    """Yield each dotted name, such as `jobs.background`, that `node` contains."""
    attributes = []
    while isinstance(node, ast.Attribute):
        attributes.append(node.attr)
        node = node.value
    if isinstance(node, ast.Name):
        yield ".".join([node.id, *reversed(attributes)])
    else:
        for child in ast.iter_child_nodes(node):
            yield from _find_names(child)
