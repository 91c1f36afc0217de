"""DependencyGraph: the memory store's batches, and the parents that each waiting job depends on."""

from collections import Counter, deque
from collections.abc import Callable

from django_eddyq.domain.batches import BatchCommit, BatchRecord, Parent
from django_eddyq.domain.jobs import FINISHED_STATES, JobRecord, State


class DependencyGraph:
    """It changes no job, but queues the changes that `resolve_dependencies` applies at the end of the operation."""

    def __init__(self) -> None:
        self.batches: dict[str, BatchRecord] = {}
        self.batch_commits: dict[str, BatchCommit] = {}
        self.pending_callbacks: dict[str, str] = {}  # The id of a callback in another store, by ended batch.

        # A parent is a job or a batch. A child stays in these until it finishes or is deleted.
        self._parents_by_child: dict[str, list[Parent]] = {}
        self._children_by_parent: dict[str, set[str]] = {}
        self._reference_counts: Counter[str] = Counter()  # By parent id. A referenced parent is not pruned.
        self.unmet_parent_ids: dict[str, set[str]] = {}  # By the id of a child that is still waiting.

        self.dependencies_to_check: deque[tuple[str, Parent]] = deque()  # Each is a child's id and one parent.
        self._changed_batch_ids: set[str] = set()

    @property
    def has_unresolved_changes(self) -> bool:
        return bool(self._changed_batch_ids or self.dependencies_to_check)

    def record_job_change(self, before: JobRecord | None, after: JobRecord | None, now: int) -> None:
        """Call for every job that is inserted (`before` is None), updated, or deleted (`after` is None)."""
        job = before or after
        assert job
        old_outcome = before.state if before and before.state in FINISHED_STATES else None
        if after:
            new_outcome = after.state if after.state in FINISHED_STATES else None
        else:
            new_outcome = old_outcome or State.CANCELLED  # Deleting an unfinished job counts as cancelling it.
        if job.batch and not before:
            self._ensure_batch(job.batch, now)
            self._add_to_batch_count(job.batch, "total", 1)
        if new_outcome == old_outcome:
            if not after:
                self._queue_children(job.id)  # Retried children may be waiting for a job that had failed.
            return
        if job.batch and old_outcome:
            self._add_to_batch_count(job.batch, old_outcome, -1)
        if job.batch and new_outcome:
            self._add_to_batch_count(job.batch, new_outcome, 1)
        if new_outcome:
            self._remove_dependencies(job.id)
            self._queue_children(job.id)

    def is_job_needed(self, job: JobRecord) -> bool:
        """Return whether `job` has an unfinished child, or is a member of a batch that has not ended."""
        batch = self.batches.get(job.batch or "")
        return job.id in self._reference_counts or (batch is not None and batch.finished_at is None)

    # Dependencies

    def add_dependencies(self, child_id: str, parents: list[Parent]) -> None:
        self._parents_by_child[child_id] = parents
        self.unmet_parent_ids[child_id] = {parent.id for parent in parents}
        for parent in parents:
            self._reference_counts[parent.id] += 1
            self._children_by_parent.setdefault(parent.id, set()).add(child_id)
            self.dependencies_to_check.append((child_id, parent))

    def _remove_dependencies(self, child_id: str) -> None:
        self.unmet_parent_ids.pop(child_id, None)
        for parent in self._parents_by_child.pop(child_id, ()):
            self._reference_counts[parent.id] -= 1
            self._children_by_parent[parent.id].discard(child_id)
            if not self._reference_counts[parent.id]:
                del self._reference_counts[parent.id], self._children_by_parent[parent.id]

    def _queue_children(self, parent_id: str) -> None:
        for child_id in sorted(self._children_by_parent.get(parent_id, ())):
            parent = Parent(parent_id, is_batch=parent_id in self.batches, has_succeeded=False)
            self.dependencies_to_check.append((child_id, parent))

    # Batches

    def get_batch(self, batch_id: str) -> BatchRecord | None:
        batch = self.batches.get(batch_id)
        commit = self.batch_commits.get(batch_id)
        return batch._replace(callback=commit.callback) if batch and commit else batch

    def commit_batch(self, commit: BatchCommit, now: int) -> None:
        self.batch_commits[commit.batch] = commit
        self._ensure_batch(commit.batch, now)
        self._changed_batch_ids.add(commit.batch)

    def end_completed_batches(self, now: int) -> list[BatchCommit]:
        """End the committed batches that have no unfinished members left, and return their BatchCommits."""
        ended_commits = []
        while self._changed_batch_ids:
            batch = self.batches[self._changed_batch_ids.pop()]
            commit = self.batch_commits.get(batch.id)
            if commit and batch.finished_at is None and not batch.pending:
                self.batches[batch.id] = batch._replace(finished_at=now)
                self._queue_children(batch.id)
                ended_commits.append(commit)
            elif batch.final_state == "succeeded":
                self._queue_children(batch.id)  # Retried members have made an ended batch succeed.
        return ended_commits

    def prune_batches(self, cutoff: int, is_job_unfinished: Callable[[str], bool]) -> None:
        """Delete the batches that had ended, or had been abandoned without a commit, by the time `cutoff`."""
        for batch in list(self.batches.values()):
            if batch.finished_at:
                is_expired = batch.finished_at <= cutoff
            else:
                is_expired = not batch.pending and batch.created_at <= cutoff
            if not is_expired or batch.id in self._reference_counts or batch.id in self.pending_callbacks:
                continue
            commit = self.batch_commits.get(batch.id)
            if not (commit and is_job_unfinished(commit.callback)):
                del self.batches[batch.id]
                self.batch_commits.pop(batch.id, None)

    def _ensure_batch(self, batch_id: str, now: int) -> None:
        if batch_id not in self.batches:
            self.batches[batch_id] = BatchRecord(batch_id, created_at=now)

    def _add_to_batch_count(self, batch_id: str, field: str, delta: int) -> None:
        """Add `delta` to `field`, which is "total" or a finished state, unless the batch has been pruned."""
        if batch := self.batches.get(batch_id):
            self.batches[batch_id] = batch._replace(**{str(field): getattr(batch, field) + delta})
            self._changed_batch_ids.add(batch_id)
