"""PostgreSQL with its stock, durable settings, and a new database for every trial."""

import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import psycopg

from tests.support.servers import Postgres

LOGGED_STATEMENT = re.compile(r"LOG:  (statement:|execute )")


class Database:
    def __init__(self, postgres: Postgres, name: str) -> None:
        self._postgres = postgres
        self._name = name
        self.url = postgres.get_url(name)
        self._observer = self.connect()
        # Without fresh statistics, the planner would answer "is anything unfinished?" by reading all of history.
        self.execute("SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off")

    def connect(self) -> psycopg.Connection[Any]:
        return psycopg.connect(self.url, autocommit=True)

    def close(self) -> None:
        self._observer.close()

    def execute(self, statement: str) -> None:
        self._observer.execute(statement)

    def run_query(self, query: str) -> Any:
        return self._observer.execute(query).fetchone()[0]

    def update_statistics(self) -> None:
        """Brings statistics up to date after a prefill, so that no drain depends on when autovacuum last ran."""
        self.execute("ANALYZE")

    def simulate_maintenance(self) -> None:
        """Does the maintenance that a history built over days would have had."""
        self.execute("VACUUM")
        self.execute("CHECKPOINT")

    def start_counting_statements(self) -> None:
        """Applies to sessions opened from now on. Unlike pg_stat_statements, logging costs other trials nothing."""
        self.execute(f"ALTER DATABASE {self._name} SET log_statement = 'all'")

    def count_statements(self) -> int:
        return len(LOGGED_STATEMENT.findall(self._postgres.log))


class Server:
    def __init__(self, postgres: Postgres) -> None:
        self._postgres = postgres
        self._templates: set[str] = set()
        self.version = f"PostgreSQL {postgres.run_sql('SHOW server_version')}, fsync {postgres.run_sql('SHOW fsync')}"

    @contextmanager
    def create_empty_store(self, name: str, install: Callable[[Database], None]) -> Iterator[Database]:
        if name not in self._templates:
            self._postgres.drop_database(name)
            self._postgres.create_database(name)
            with closing(Database(self._postgres, name)) as template:
                install(template)
            self._templates.add(name)
        self._postgres.create_database("trial", template=name)
        try:
            with closing(Database(self._postgres, "trial")) as database:
                yield database
        finally:
            # This also forces a checkpoint, so the next trial inherits no unwritten pages.
            self._postgres.drop_database("trial")


@contextmanager
def serve() -> Iterator[Server]:
    with Postgres(durable=True) as postgres:
        yield Server(postgres)
