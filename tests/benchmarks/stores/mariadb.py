"""MariaDB with its stock, durable settings, and a new database for every trial."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pymysql

from tests.support.servers import MariaDB


class DurableMariaDB(MariaDB):
    _options = ("--skip-name-resolve",)


class Server:
    """Also stands for the one database that it has at a time."""

    def __init__(self, url: str, observer: pymysql.cursors.Cursor) -> None:
        self.url = url
        self._observer = observer
        flushing = self.run_query("SELECT @@innodb_flush_log_at_trx_commit")
        self.version = f"MariaDB {self.run_query('SELECT version()')}, innodb_flush_log_at_trx_commit {flushing}"

    def run_query(self, query: str) -> Any:
        self._observer.execute(query)
        return self._observer.fetchone()[0]

    def update_statistics(self) -> None:
        self._observer.execute("ANALYZE TABLE eddyq_job")

    @contextmanager
    def create_empty_store(self, name: str, install: Callable[[Server], None]) -> Iterator[Server]:
        self._observer.execute("CREATE DATABASE trial")
        self._observer.execute("USE trial")
        try:
            install(self)
            yield self
        finally:
            self._observer.execute("DROP DATABASE trial")


@contextmanager
def serve() -> Iterator[Server]:
    with (
        DurableMariaDB() as server,
        pymysql.connect(host=server.host, port=server.port, user=server.user, autocommit=True) as observer,
    ):
        yield Server(server.get_url("trial"), observer.cursor())
