"""The parsed EDDYQ setting. Each field is the key of the same name in upper case, with that key's default."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from django_eddyq.conf.stores import DATABASE_STORE_NAME, MemoryConfig, RedisConfig
from django_eddyq.domain import values
from django_eddyq.domain.jobs import State
from django_eddyq.domain.limits import UNLIMITED, Limit
from django_eddyq.domain.masking import SECRET_NAMES
from django_eddyq.domain.retention import DEFAULT_RETENTION, Retention


@dataclass(frozen=True)
class HealthConfig:
    """EDDYQ["HEALTH"]: the thresholds above which `health()` reports a problem."""

    backlog_age: float = 300  # Seconds.
    failure_rate: float = 0.25  # A fraction from 0 to 1.
    schedule_delay: float = 60  # Seconds.
    outbox_lag: float = 60  # Seconds.
    job_duration: float = 3600  # Seconds.
    require_aof: bool = True  # Whether to report a Redis server without append-only persistence.


@dataclass(frozen=True)
class QueueConfig:
    """One entry of EDDYQ["QUEUES"]. None means that the key is not set."""

    store: str = ""  # The store's name. `parse_config` replaces "" with the default store.
    timeout: float | None = None  # Seconds.
    max_attempts: int | None = None
    retention: Mapping[State, Retention] = field(default_factory=dict)  # Only the states that are set.
    limit: Limit = UNLIMITED  # From CONCURRENCY, RATE and BURST.
    order: str = "fifo"  # Or "lifo".
    capacity: int | None = None  # The number of ready and scheduled jobs at which an enqueue raises QueueFull.
    capacity_wait: float = 0  # The seconds that an enqueue waits for capacity first.
    slots: int | None = None  # The maximum number of its jobs that one worker process runs at once.
    tasks: tuple[str, ...] | None = None  # The only tasks that it accepts.


@dataclass(frozen=True)
class Config:
    """The whole EDDYQ setting."""

    queues: Mapping[str, QueueConfig] = field(default_factory=dict)
    redis: Mapping[str, RedisConfig] = field(default_factory=dict)  # From STORES, by store name.
    memory: MemoryConfig = field(default_factory=MemoryConfig)  # From STORES.
    default_store: str = DATABASE_STORE_NAME
    limits: Mapping[str, Limit] = field(default_factory=dict)  # By group name or pattern.
    schedules: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # By name, with lower-case keys.
    stream_retention: float = 86_400  # Seconds.
    lease: float = 30  # Seconds.
    poll_interval: float = 1  # Seconds.
    max_payload: int = 2**20  # Bytes.
    middleware: tuple[str, ...] = ()  # Class paths.
    secret_names: re.Pattern[str] = SECRET_NAMES
    health: HealthConfig = HealthConfig()
    monitoring_token: str | None = field(default=None, repr=False)
    retention: Mapping[State, Retention] = field(default_factory=dict)  # Only the states that are set.

    def get_queue(self, name: str) -> QueueConfig:
        """Return the queue's configuration. An undeclared queue, which may still have stored jobs, has the defaults."""
        return self.queues.get(name) or QueueConfig(store=self.default_store)

    @cached_property
    def bounded_queues(self) -> set[str]:
        """The names of the queues that have a CAPACITY."""
        return {name for name, queue in self.queues.items() if queue.capacity}

    def get_retention(self, queue: str) -> dict[State, Retention]:
        """Return the retention of each finished state: the queue's, or else the project's, or else the default."""
        return {**DEFAULT_RETENTION, **self.retention, **self.get_queue(queue).retention}

    def format_undeclared_queue_error(self, queue: object) -> str:
        return (
            f'Queue {values.abbreviate_repr(queue)} is not declared. Add it to EDDYQ["QUEUES"]. '
            f"{values.format_suggestion(queue, self.queues)}"
        )
