"""RedisStore, which connects the implementations of the store's interfaces to one namespace of a Redis server."""

from collections.abc import Sequence
from typing import Any

from django_eddyq.conf.stores import RedisConfig
from django_eddyq.stores.clock import Clock, FixedTime
from django_eddyq.stores.interfaces import ExternalStore
from django_eddyq.stores.redis.batches import RedisBatches
from django_eddyq.stores.redis.claims import RedisClaims
from django_eddyq.stores.redis.connection import Connection
from django_eddyq.stores.redis.errors import StoreFull
from django_eddyq.stores.redis.inspector import RedisInspector
from django_eddyq.stores.redis.jobs import RedisJobs
from django_eddyq.stores.redis.leases import RedisLeases
from django_eddyq.stores.redis.maintenance import RedisMaintenance
from django_eddyq.stores.redis.notifier import RedisNotifier
from django_eddyq.stores.redis.recovery import RedisRecovery
from django_eddyq.stores.redis.server_info import ServerInfo, read_server_info
from django_eddyq.stores.redis.stats import RedisStats
from django_eddyq.stores.redis.streams import RedisStreams


class RedisStore(ExternalStore):
    maintenance: RedisMaintenance

    def __init__(self, name: str, clock: Clock, config: RedisConfig) -> None:
        super().__init__(name, clock)
        self._address = config.address
        self.connection = Connection(name, config)
        self.stats = RedisStats(self.call, name)
        self.maintenance = RedisMaintenance(self.call, self.stats, has_outbox=config.outbox)
        self.jobs = RedisJobs(self.call, self.maintenance)
        self.claims = RedisClaims(self.call, name)
        self.batches = RedisBatches(self.call)
        self.streams = RedisStreams(self.call)
        self.leases = RedisLeases(self.call)
        self.notifier = RedisNotifier(self.call, self.connection)
        self.inspector = RedisInspector(self.call, self.claims, self.batches)
        self.recovery = RedisRecovery(self.call, self.claims)

    def __str__(self) -> str:
        return f"{self.name} ({self._address})"

    def call(self, operation: str, *args: Any, resend: bool = True) -> Any:
        """Run the Lua `operation` with `args` on this store's clock, and return its reply.

        With `resend` it is sent once more after a connection error, so pass False unless it is safe to run twice.
        """
        offset = self.clock.get_server_offset()
        clock_argument = f"={offset}" if type(offset) is FixedTime else offset
        return self.connection.call(operation, clock_argument, *args, resend=resend)

    def get_time(self) -> int:
        return int(self.call("get_time"))

    def list_relayed_ids(self, min_age: float) -> list[str]:
        """Return up to BATCH_SIZE of the recorded ids that were pushed at least `min_age` seconds ago."""
        return self.maintenance.list_relayed_ids(min_age)

    def delete_relayed_ids(self, ids: Sequence[str]) -> None:
        """Delete the records that make a second push of `ids` have no effect."""
        self.maintenance.delete_relayed_ids(ids)

    def read_server_info(self) -> ServerInfo:
        return read_server_info(self.call)

    def is_full(self) -> bool:
        """Return whether the server is at maxmemory, and so refuses enqueues."""
        try:
            self.call("check_memory")
        except StoreFull:
            return True
        return False
