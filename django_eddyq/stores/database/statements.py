"""Loads the SQL files and fills in their placeholders.

A file is a `str.format` template. Besides the names that the caller supplies, it may use:

- `{include:name}`: the file `name`, rendered in the same way.
- `{in:name}`: a membership test against the list parameter `name`, as in `WHERE id {in:ids}`.
- `{each:name}`: a table called `name`, with one row for each item of that parameter, in a column called "name".
"""

import re
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import Any, Protocol

SHARED_PACKAGE = "django_eddyq.stores.database"
SELECT_NAME = "SELECT {} AS name"


@cache
def load_sql(name: str, package: str = SHARED_PACKAGE) -> str:
    """Return `sql/<name>.sql` of `package`, or else the shared file of that name, on one line and without comments."""
    path = files(package).joinpath("sql", f"{name}.sql")
    if not path.is_file():
        path = files(SHARED_PACKAGE).joinpath("sql", f"{name}.sql")
    return " ".join(re.sub(r"--.*", "", path.read_text()).split())


class ListSyntax(Protocol):
    """How a database receives list parameters."""

    def build_membership_test(self, name: str) -> str:
        """Return the SQL for `{in:name}`."""

    def build_table(self, name: str) -> str:
        """Return the SQL for `{each:name}`."""


class ExpandedLists:
    """The ListSyntax of databases without arrays: each item becomes a parameter of its own.

    Execute the rendered statement with `scalar_params`. `row_sql` is the SELECT for one row of `{each:name}`.
    """

    def __init__(self, params: dict[str, Any], row_sql: str = SELECT_NAME) -> None:
        self._params = params
        self._row_sql = row_sql
        self.scalar_params = {name: value for name, value in params.items() if not isinstance(value, list | tuple)}

    def build_membership_test(self, name: str) -> str:
        return f"IN ({', '.join(self._expand_list(name))})"

    def build_table(self, name: str) -> str:
        rows = map(self._row_sql.format, self._expand_list(name))
        return f"({' UNION ALL '.join(rows)}) AS {name}"

    def _expand_list(self, name: str) -> list[str]:
        items = {f"{name}_{index}": item for index, item in enumerate(self._params[name])}
        self.scalar_params.update(items)
        return [f"%({key})s" for key in items]


class _Directive:
    """A placeholder whose format spec is passed to `build_sql`."""

    def __init__(self, build_sql: Callable[[str], str]) -> None:
        self._build_sql = build_sql

    def __format__(self, argument: str) -> str:
        return self._build_sql(argument)


def render_sql(name: str, package: str, lists: ListSyntax, **fragments: str) -> str:
    """Return the SQL file `name` with its directives expanded and `fragments` in its other placeholders."""
    directives = {
        "include": _Directive(lambda included: render_sql(included, package, lists, **fragments)),
        "in": _Directive(lists.build_membership_test),
        "each": _Directive(lists.build_table),
    }
    return load_sql(name, package).format(**directives, **fragments)
