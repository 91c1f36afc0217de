"""The on_commit hooks that push a transaction's jobs and batches.

They are also the record of what the open transaction has enqueued, since Django drops the hooks of a savepoint or
transaction that is rolled back.
"""

from dataclasses import dataclass, field
from typing import Protocol

from django.db import connections

from django_eddyq.compat.django_db import list_on_commit_hooks
from django_eddyq.domain.batches import BatchCommit
from django_eddyq.domain.jobs import NewJob
from django_eddyq.stores.interfaces import ExternalStore
from django_eddyq.stores.outbox.entries import subtract_elapsed_delay


class Pusher(Protocol):
    """What the hooks call at the commit."""

    def push_jobs(self, hook: JobsHook) -> None: ...

    def push_batch(self, hook: BatchHook) -> None: ...


@dataclass(eq=False)
class JobsHook:
    """The on_commit hook for the jobs of one enqueue."""

    owner: CommitHooks
    jobs: dict[str, NewJob]  # By id.
    enqueued_at: int
    cancelled_ids: set[str] = field(default_factory=set)
    is_pushed: bool = False

    def __call__(self) -> None:
        self.owner.pusher.push_jobs(self)

    def send_jobs(self, store: ExternalStore, *, recorded: bool) -> None:
        """Push the jobs to `store`. `recorded` says whether they have outbox entries."""
        for cancelled in (False, True):
            if ids := [job_id for job_id in self.jobs if (job_id in self.cancelled_ids) == cancelled]:
                now = store.clock.get_time()
                jobs = [subtract_elapsed_delay(self.jobs[job_id], self.enqueued_at, now) for job_id in ids]
                store.jobs.push(ids, jobs, recorded=recorded, cancelled=cancelled)


@dataclass(eq=False)
class BatchHook:
    """The on_commit hook for a new batch or, if `commit` is None, for members that were added to an existing one."""

    owner: CommitHooks
    batch_id: str
    commit: BatchCommit | None
    is_pushed: bool = False

    def __call__(self) -> None:
        self.owner.pusher.push_batch(self)


class CommitHooks:
    """Finds one client's hooks in the calling thread's open transaction."""

    def __init__(self, alias: str, pusher: Pusher) -> None:
        self._alias = alias
        self.pusher = pusher  # Read when a hook runs, so replacing it also redirects the registered hooks.

    def list_unpushed(self) -> list[JobsHook | BatchHook]:
        """Return the hooks that have not pushed yet, in the order of their registration."""
        return [
            hook
            for hook in list_on_commit_hooks(connections[self._alias])
            if isinstance(hook, JobsHook | BatchHook) and hook.owner is self and not hook.is_pushed
        ]

    def list_job_hooks(self) -> list[JobsHook]:
        return [hook for hook in self.list_unpushed() if isinstance(hook, JobsHook)]

    def list_batch_hooks(self) -> list[BatchHook]:
        return [hook for hook in self.list_unpushed() if isinstance(hook, BatchHook)]

    def get_job_ids(self) -> set[str]:
        """Return the ids of the uncommitted jobs, except batch members that exist only as outbox entries."""
        return {job_id for hook in self.list_job_hooks() for job_id in hook.jobs}

    def list_member_ids(self, batch_id: str) -> list[str]:
        """Return the ids of the batch's uncommitted members. Only a non-durable outbox keeps members in hooks."""
        return [
            job_id
            for hook in self.list_job_hooks()
            for job_id, (attributes, _) in hook.jobs.items()
            if attributes.batch == batch_id
        ]

    def find_batch_commit(self, batch_id: str) -> BatchCommit | None:
        """Return the batch's BatchCommit if the open transaction has created the batch."""
        for hook in self.list_batch_hooks():
            if hook.batch_id == batch_id and hook.commit:
                return hook.commit
        return None
