"""Prepared statements, on PostgreSQL sessions that can keep them. Planning is half the time of a small statement.

Without them, the `enqueue` benchmark takes about half as long again.
"""

import re
from collections import Counter
from typing import Any
from weakref import WeakKeyDictionary

import psycopg

USES_BEFORE_PREPARING = 3  # Preparing would only slow down a connection that serves one request.
SQL_TYPES = {int: "bigint", str: "text"}
PARAMETER_PATTERN = re.compile(r"%\((\w+)\)s")


def is_pooled(session: psycopg.Connection[Any]) -> bool:
    """Return whether `session` goes through a pooler, which reports another process id than the server's."""
    return session.execute("SELECT pg_backend_pid()").fetchone() != (session.info.backend_pid,)


class PreparedStatements:
    """The statements that one session has prepared with PREPARE."""

    def __init__(self) -> None:
        self._is_enabled: bool | None = None  # None until the session has been tested for a pooler.
        self._use_counts: Counter[str] = Counter()
        self._execute_commands: dict[str, str] = {}
        self._prepared_count = 0

    def get_sql(self, session: psycopg.Connection[Any], sql: str, params: dict[str, Any]) -> str:
        """Return `sql`, or equivalent EXECUTE commands that take the same `params`. Call it outside a transaction."""
        if commands := self._execute_commands.get(sql):
            return commands
        self._use_counts[sql] += 1
        if self._use_counts[sql] <= USES_BEFORE_PREPARING:
            return sql
        if self._is_enabled is None:
            self._is_enabled = not is_pooled(session)
        if self._is_enabled:
            self._execute_commands[sql] = "; ".join(self._prepare(session, part, params) for part in sql.split(";"))
        return self._execute_commands.get(sql, sql)

    def disable(self) -> None:
        """Stop using prepared statements, because the session has discarded them."""
        self._is_enabled = False
        self._execute_commands.clear()

    def _prepare(self, session: psycopg.Connection[Any], sql: str, params: dict[str, Any]) -> str:
        """Prepare the single statement `sql`, and return its EXECUTE command."""
        self._prepared_count += 1
        name = f"eddyq_{self._prepared_count}"
        keys = list(dict.fromkeys(PARAMETER_PATTERN.findall(sql)))
        body = PARAMETER_PATTERN.sub(lambda match: f"${keys.index(match[1]) + 1}", sql)
        signature = arguments = ""
        if keys:
            signature = "(" + ", ".join(SQL_TYPES[type(params[key])] for key in keys) + ")"
            arguments = "(" + ", ".join(f"%({key})s" for key in keys) + ")"
        session.execute(f"PREPARE {name}{signature} AS {body}", prepare=False)
        return f"EXECUTE {name}{arguments}"


_statements_by_session: WeakKeyDictionary[psycopg.Connection[Any], PreparedStatements] = WeakKeyDictionary()


def get_prepared_statements(session: psycopg.Connection[Any]) -> PreparedStatements:
    return _statements_by_session.get(session) or _statements_by_session.setdefault(session, PreparedStatements())
