"""Counts of jobs and attempts in Redis, for monitoring. The Lua is in stats.lua."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence

from django_eddyq.domain.jobs import QueueStats
from django_eddyq.domain.metrics import RETENTION_SECONDS_BY_PERIOD, AttemptCounts
from django_eddyq.stores.batching import split_into_batches
from django_eddyq.stores.interfaces import StatsOperations
from django_eddyq.stores.redis.library import OperationCaller
from django_eddyq.stores.redis.replies import decode_hash, decode_strings, get_age_seconds
from django_eddyq.stores.redis.server_info import read_server_info


class RedisStats(StatsOperations):
    def __init__(self, call: OperationCaller, store_name: str) -> None:
        self._call = call
        self._store_name = store_name

    def count_jobs_by_state(self, limit: int | None = None) -> dict[str, QueueStats]:
        now, *rows = self._call("count_jobs_by_state")
        stats_by_queue = {}
        for queue, counts_json, oldest_due_time in rows:
            oldest_ready_age = get_age_seconds(now, oldest_due_time) if oldest_due_time else None
            stats = QueueStats(**json.loads(counts_json), oldest_ready_age=oldest_ready_age)
            if stats != QueueStats():
                stats_by_queue[queue.decode()] = stats
        return stats_by_queue

    def record_attempt_counts(self, counts_by_queue: Mapping[str, AttemptCounts]) -> None:
        series = [
            {"period": period, "retention": retention} for period, retention in RETENTION_SECONDS_BY_PERIOD.items()
        ]
        self._call("record_attempt_counts", json.dumps(series), *encode_attempt_counts(counts_by_queue), resend=False)

    def sample_group_jobs(self, groups: Sequence[str], queues: Sequence[str]) -> list[str]:
        ids = []
        for part in split_into_batches(groups):
            ids += decode_strings(self._call("sample_group_jobs", *part))
        return ids

    def list_server_warnings(self) -> list[str]:
        policy = read_server_info(self._call).eviction_policy
        # The volatile policies evict only keys with an expiry, and jobs have none.
        if not policy.startswith("allkeys"):
            return []
        return [
            f"The Redis store {self._store_name!r} has maxmemory-policy {policy}, so it deletes jobs when its memory "
            "is full. Set maxmemory-policy to noeviction."
        ]


def encode_attempt_counts(counts_by_queue: Mapping[str, AttemptCounts]) -> list[str | int]:
    """Return the stored hash field and the value of each count that is not zero, in one flat list."""
    fields_and_values: list[str | int] = []
    for queue, counts in counts_by_queue.items():
        values = {
            "succeeded": counts.succeeded,
            "failed": counts.failed,
            "retried": counts.retried,
            "waited_ms": counts.waited_ms,
        }
        for counter, value in values.items():
            if value:
                fields_and_values += f"{counter}\t{queue}", value
    return fields_and_values


def decode_attempt_counts(fields_and_values: list[bytes]) -> dict[str, AttemptCounts]:
    """Return the counts of each queue in the hash of one time bucket."""
    values_by_queue: dict[str, dict[str, int]] = defaultdict(dict)
    for field, value in decode_hash(fields_and_values).items():
        counter, _, queue = field.partition("\t")
        values_by_queue[queue][counter] = int(value)
    return {
        queue: AttemptCounts(
            succeeded=values.get("succeeded", 0),
            failed=values.get("failed", 0),
            retried=values.get("retried", 0),
            waited_ms=values.get("waited_ms", 0),
        )
        for queue, values in values_by_queue.items()
    }
