"""The memory store's BatchOperations."""

from collections.abc import Sequence

from django_eddyq.domain.batches import BatchCommit, BatchRecord
from django_eddyq.stores.interfaces import BatchOperations
from django_eddyq.stores.memory.state import MemoryComponent, atomic


class MemoryBatches(MemoryComponent, BatchOperations):
    @atomic
    def commit_batch(self, commit: BatchCommit) -> None:
        self.state.graph.commit_batch(commit, self.state.get_time())

    @atomic
    def get_batch(self, batch_id: str) -> BatchRecord | None:
        return self.state.graph.get_batch(batch_id)

    @atomic
    def list_pending_callbacks(self) -> dict[str, str]:
        return dict(self.state.graph.pending_callbacks)

    @atomic
    def clear_pending_callbacks(self, batch_ids: Sequence[str]) -> int:
        for batch_id in batch_ids:
            self.state.graph.pending_callbacks.pop(batch_id, None)
        return len(batch_ids)

    @atomic
    def release_waiting_jobs(self, ids: Sequence[str]) -> int:
        return self.state.table.release_waiting_jobs(ids)
