"""A new SQLite file for every trial, in its default journal mode."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tests.benchmarks import WORKSPACE


class Database:
    def __init__(self, path: Path, observer: sqlite3.Connection) -> None:
        self.url = f"sqlite3:///{path}"
        self._observer = observer

    def run_query(self, query: str) -> Any:
        return self._observer.execute(query).fetchall()[0][0]

    def update_statistics(self) -> None:
        """Nothing analyses an SQLite database unless its owner asks."""


class Server:
    version = f"SQLite {sqlite3.sqlite_version}"

    @contextmanager
    def create_empty_store(self, name: str, install: Callable[[Database], None]) -> Iterator[Database]:
        with TemporaryDirectory(dir=WORKSPACE) as directory:
            path = Path(directory, "db.sqlite3")
            with closing(sqlite3.connect(path, timeout=60)) as observer:
                database = Database(path, observer)
                install(database)
                yield database


def serve() -> nullcontext[Server]:
    return nullcontext(Server())
