"""Batches and their callbacks in Redis. The Lua is in batches.lua and shared/batch_completion.lua."""

from collections.abc import Sequence

from django_eddyq.domain.batches import BatchCommit, BatchRecord
from django_eddyq.stores.interfaces import BatchOperations
from django_eddyq.stores.redis.jobs import change_jobs
from django_eddyq.stores.redis.library import OperationCaller
from django_eddyq.stores.redis.replies import decode_hash


class RedisBatches(BatchOperations):
    def __init__(self, call: OperationCaller) -> None:
        self._call = call

    def commit_batch(self, commit: BatchCommit) -> None:
        self._call("commit_batch", commit.batch, commit.callback, int(commit.is_cross_store))

    def get_batch(self, batch_id: str) -> BatchRecord | None:
        total, succeeded, failed, cancelled, created_at, finished_at, callback_id = self._call("get_batch", batch_id)
        if total is None:
            return None
        return BatchRecord(
            batch_id,
            total=int(total),
            succeeded=int(succeeded or 0),
            failed=int(failed or 0),
            cancelled=int(cancelled or 0),
            created_at=int(created_at or 0),
            finished_at=int(finished_at) if finished_at else None,
            callback=callback_id.decode() if callback_id else "",
        )

    def list_pending_callbacks(self) -> dict[str, str]:
        return decode_hash(self._call("list_pending_callbacks"))

    def clear_pending_callbacks(self, batch_ids: Sequence[str]) -> int:
        self._call("clear_pending_callbacks", *batch_ids)
        return len(batch_ids)

    def release_waiting_jobs(self, ids: Sequence[str]) -> int:
        return change_jobs(self._call, "release_waiting_jobs", ids)
