"""Redis without persistence, emptied for every trial. A query is a Lua script."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import redis

from tests.support.redis_servers import Redis

# Redis also counts the commands that a function runs, so only those that eddyq sends itself are added up.
SENT_COMMANDS = ("fcall", "fcall_ro", "ping")


class Keyspace:
    def __init__(self, url: str, observer: redis.Redis) -> None:
        self.url = url
        self._observer = observer

    def run_query(self, query: str) -> Any:
        return self._observer.eval(query, 0)

    def update_statistics(self) -> None:
        """Redis has no statistics to bring up to date."""

    def simulate_maintenance(self) -> None:
        """Redis needs no maintenance."""

    def start_counting_statements(self) -> None:
        """Redis always counts."""

    def count_statements(self) -> int:
        counts = self._observer.info("commandstats")
        return sum(counts.get(f"cmdstat_{command}", {}).get("calls", 0) for command in SENT_COMMANDS)


class Server:
    def __init__(self, url: str, observer: redis.Redis) -> None:
        self._url = url
        self._observer = observer
        self.version = f"Redis {observer.info()['redis_version']}, appendonly {observer.config_get()['appendonly']}"

    @contextmanager
    def create_empty_store(self, name: str, install: Callable[[Keyspace], None]) -> Iterator[Keyspace]:
        try:
            yield Keyspace(self._url, self._observer)
        finally:
            self._observer.flushall()


@contextmanager
def serve() -> Iterator[Server]:
    # Emptying a server that holds millions of jobs takes seconds.
    server = Redis(settings={"appendonly": "no"})
    with server, redis.Redis.from_url(server.get_url(), decode_responses=True, socket_timeout=60) as observer:
        yield Server(server.get_url(), observer)
