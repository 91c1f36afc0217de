"""Deletes old data from Redis, sooner when its memory is nearly full. The Lua is in maintenance.lua."""

from collections.abc import Sequence

from django_eddyq.conf import get_config
from django_eddyq.domain.batches import BATCH_RETENTION_SECONDS
from django_eddyq.domain.jobs import FINISHED_STATES, State
from django_eddyq.domain.outbox import RELAYED_ID_TTL_SECONDS
from django_eddyq.domain.retention import DEFAULT_RETENTION, Retention
from django_eddyq.domain.values import MICROS_PER_SECOND
from django_eddyq.stores.batching import BATCH_SIZE
from django_eddyq.stores.interfaces import MaintenanceOperations, StatsOperations
from django_eddyq.stores.redis.library import OperationCaller
from django_eddyq.stores.redis.replies import decode_strings
from django_eddyq.stores.redis.server_info import read_server_info

# Above each fraction of the memory limit, succeeded jobs under the default retention are kept for only so many seconds.
SHORTENED_RETENTION = ((0.9, 0), (0.75, 60))


class RedisMaintenance(MaintenanceOperations):
    def __init__(self, call: OperationCaller, stats: StatsOperations, *, has_outbox: bool) -> None:
        self._call = call
        self._stats = stats
        self._has_outbox = has_outbox

    def list_finished_queues(self, state: State) -> list[str]:
        return sorted(queue for queue, counts in self._stats.count_jobs_by_state().items() if getattr(counts, state))

    def prune_by_retention(self, queue: str, state: State, retention: Retention) -> int:
        max_age = retention.age
        if state == State.SUCCEEDED and _has_default_retention(queue):
            used_fraction = read_server_info(self._call).memory_fraction
            max_age = next((seconds for fraction, seconds in SHORTENED_RETENTION if used_fraction > fraction), max_age)
        max_age_micros = "" if max_age is None else int(max_age * MICROS_PER_SECOND)
        max_count = "" if retention.count is None else retention.count
        return self._prune_jobs("prune_by_retention", state.value, queue, max_age_micros, max_count)

    def prune_expired(self) -> int:
        if not self._has_outbox:
            # Jobs with a unique key are recorded as relayed even without an outbox, and then no relay deletes the ids.
            while expired_ids := self.list_relayed_ids(RELAYED_ID_TTL_SECONDS):
                self.delete_relayed_ids(expired_ids)
        self._call("prune_batches", BATCH_RETENTION_SECONDS * MICROS_PER_SECOND)
        while self._call("prune_limiter_times") == BATCH_SIZE:
            pass
        deleted_count = 0
        for queue, counts in self._stats.count_jobs_by_state().items():
            for state in FINISHED_STATES:
                if getattr(counts, state) and deleted_count < BATCH_SIZE:
                    deleted_count += self._prune_jobs("prune_expired_jobs", state.value, queue)
        return deleted_count

    def evict_succeeded_jobs(self) -> int:
        """Delete a batch of each queue's succeeded jobs under the default retention, of any age. Return how many."""
        queues = filter(_has_default_retention, self.list_finished_queues(State.SUCCEEDED))
        return sum(self._prune_jobs("prune_by_retention", State.SUCCEEDED.value, queue, 0, "") for queue in queues)

    def _prune_jobs(self, operation: str, *args: object) -> int:
        """Repeat `operation` until it has deleted BATCH_SIZE jobs or examined all candidates. Return how many."""
        total_deleted_count = 0
        while True:
            deleted_count, examined_count = self._call(operation, *args)
            total_deleted_count += deleted_count
            if examined_count < BATCH_SIZE or total_deleted_count >= BATCH_SIZE:
                return total_deleted_count

    def list_relayed_ids(self, min_age: float) -> list[str]:
        return decode_strings(self._call("list_relayed_ids", int(min_age * MICROS_PER_SECOND)))

    def delete_relayed_ids(self, ids: Sequence[str]) -> None:
        self._call("delete_relayed_ids", *ids)


def _has_default_retention(queue: str) -> bool:
    """Return whether no setting says how long the succeeded jobs of `queue` are kept."""
    return get_config().get_retention(queue)[State.SUCCEEDED] is DEFAULT_RETENTION[State.SUCCEEDED]
