"""The statements of a claim, in portable SQL. claim_planner.py decides what to claim, and defines the terms."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from django.db.models import Case, F, When
from django.db.models.functions import Length

from django_eddyq.compat.django_db import delete_without_signals
from django_eddyq.domain.claims import CLAIMED_FIELDS, GROUP_INDEX, ClaimedRow, ClaimRequest, ClaimResult
from django_eddyq.domain.jobs import State
from django_eddyq.domain.limits import Limit, LimiterState
from django_eddyq.domain.values import MICROS_PER_SECOND
from django_eddyq.models import Parking
from django_eddyq.stores.batching import BATCH_SIZE, MAX_BATCH_BYTES
from django_eddyq.stores.database.dialect import Dialect
from django_eddyq.stores.database.limiters import write_limiter_times
from django_eddyq.stores.database.locking import RowLocker
from django_eddyq.stores.database.records import IS_GROUPED

MAX_TIME = 2**62


class ClaimAllocation(NamedTuple):
    """Permission to claim up to `job_count` jobs of a partition, unless `limiter_state` has changed to forbid it."""

    group: str  # For the allocation of a whole queue, the name of its limiter.
    priority: int
    job_count: int
    limit: Limit
    limiter_state: LimiterState
    only_job: tuple[int, int] | None = None  # In an ordered group: the due time and id of the job that may run.


class QueueOverview(NamedTuple):
    now: int
    ungrouped_priority: int | None  # The highest among the ready ungrouped jobs.
    grouped_priority: int | None  # The highest among the exposed grouped jobs.
    first_wake_time: int | None  # The earliest among the parked groups.
    bucket_full_at: int | None  # When the queue's own token bucket is full again.

    @property
    def has_groups(self) -> bool:
        """Whether a group has exposed jobs, or a parked group is due."""
        has_due_group = self.first_wake_time is not None and self.first_wake_time <= self.now
        return self.grouped_priority is not None or has_due_group


class JobClaimer:
    """Moves jobs from ready to running, and parks groups."""

    def __init__(self, db: Dialect, locker: RowLocker) -> None:
        self._db = db
        self._locker = locker

    def get_queue_overview(self, queue: str, bucket_name: str = "") -> QueueOverview:
        (row,) = self._db.run_query("get_queue_overview", {"queue": queue, "bucket": bucket_name})
        return QueueOverview._make(row)

    def claim_ungrouped(self, request: ClaimRequest) -> ClaimResult | None:
        """Claim from a FIFO queue without limits. Return None, and claim nothing, if it has groups that may run."""
        overview = self.get_queue_overview(request.queue)
        if overview.has_groups:
            return None
        retry_delay = None
        if overview.first_wake_time is not None:
            retry_delay = (overview.first_wake_time - overview.now) / MICROS_PER_SECOND
        if overview.ungrouped_priority is None:
            return ClaimResult([], overview.now, False, retry_delay)
        with self._db.begin_write_transaction():
            ready = self._db.job_rows.filter(state=State.READY, queue=request.queue, group="")
            locked = ready.order_by("-priority", "run_at", "pk").select_for_update(skip_locked=True)
            candidates = list(locked.values_list("pk", Length("payload"))[: request.limit])
            now = self._db.get_time()
            rows = self._start_jobs(candidates, request, now)
        has_more = len(candidates) == request.limit or len(rows) < len(candidates)
        return ClaimResult(rows, now, has_more, retry_delay)

    def _start_jobs(self, candidates: Sequence[tuple[int, int]], request: ClaimRequest, now: int) -> list[ClaimedRow]:
        """Make the locked `candidates` (primary key and payload size) running, up to MAX_BATCH_BYTES."""
        keys = []
        remaining_bytes = MAX_BATCH_BYTES
        for key, payload_size in candidates:
            if remaining_bytes >= 0:
                keys.append(key)
                remaining_bytes -= payload_size
        jobs = self._db.job_rows.filter(pk__in=keys)
        with self._locker.limit_key_wait_on_start(jobs):
            jobs.update(
                state=State.RUNNING,
                worker=request.worker,
                claim=request.token,
                started_at=now,
                exposed=IS_GROUPED,
                # A debounced job releases its key as it starts, so that the next enqueue creates its successor.
                unique_key=Case(When(debounce=False, then=F("unique_key"))),
            )
        rows = {row[0]: (str(row[0]), *row[1:]) for row in jobs.values_list(*CLAIMED_FIELDS)}
        return [rows[key] for key in keys]

    # For ClaimPlanner

    def begin_planned_claim(self, request: ClaimRequest) -> AbstractContextManager[object]:
        """Return the context of a ClaimPlanner, which keeps concurrent claims from exceeding a limit together."""
        return self._db.begin_write_transaction()

    def list_next_groups(self, queue: str, priority: int, after: str, limit: int) -> list[str]:
        """Return, in order, up to `limit` groups after the group `after` that have exposed jobs at `priority`."""
        groups: dict[str, None] = {}
        while len(groups) < limit:
            rows = self._db.run_query("list_next_groups", {"queue": queue, "priority": priority, "after": after})
            if not rows:
                break
            groups.update(dict.fromkeys(group for (group,) in rows))
            after = rows[-1][0]
        return list(groups)[:limit]

    def claim_allocations(
        self, request: ClaimRequest, allocations: Sequence[ClaimAllocation], queue_allocation: ClaimAllocation, now: int
    ) -> Sequence[ClaimedRow]:
        """Claim the jobs of `allocations`, and take a token for each from its group's and the queue's buckets."""
        order = "DESC" if request.lifo else "ASC"
        index_hint = self._db.index_hint.format("eddyq_job_ready")
        candidates = []
        for allocation in allocations:
            run_at, job_id = allocation.only_job or (0, 0)
            params = {
                "queue": request.queue,
                "group": allocation.group,
                "priority": allocation.priority,
                "limit": allocation.job_count,
                "job_id": job_id,
                "earliest": run_at,
                "latest": run_at or MAX_TIME,
            }
            candidates += self._db.run_query("lock_partition_jobs", params, order=order, index_hint=index_hint)
        rows = self._start_jobs(candidates, request, now)

        groups = [row[GROUP_INDEX] for row in rows]
        full_times = {}
        for allocation in (*allocations, queue_allocation):
            limit = allocation.limit
            if not limit.rate:
                continue
            start_count = len(rows) if allocation is queue_allocation else groups.count(allocation.group)
            if start_count:
                full_at = limit.get_refill_time_after(allocation.limiter_state, now, start_count)
                full_times[limit.get_bucket_name(allocation.group)] = full_at
        write_limiter_times(self._db, full_times)
        return rows

    def park_groups(self, queue: str, wake_times: Mapping[str, int], priorities_to_hide: Mapping[str, int]) -> int:
        """Store each group's wake time, and hide a bounded number of jobs at the given priority of each group.

        Return how many jobs were hidden.
        """
        rows = [Parking(queue=queue, group=group, wake_at=wake_at) for group, wake_at in sorted(wake_times.items())]
        self._db.upsert_rows(rows, ["group", "queue"], "wake_at")
        hidden_count = 0
        for priority in set(priorities_to_hide.values()):
            groups = [group for group in priorities_to_hide if priorities_to_hide[group] == priority]
            params = {"queue": queue, "priority": priority, "groups": groups, "limit": BATCH_SIZE}
            keys = [key for (key,) in self._db.run_query("lock_jobs_to_hide", params)]
            hidden_count += self._db.job_rows.filter(pk__in=keys).update(exposed=False)
        return hidden_count

    def unpark_groups(self, queue: str, empty_groups: Sequence[str], now: int) -> None:
        """Delete the parking rows of the groups that had no ready job at `now`."""
        # A row with a later wake time was renewed by another claim, and may lead to newly hidden jobs.
        parked = self._db.get_queryset(Parking).filter(queue=queue, group__in=empty_groups, wake_at__lte=now)
        delete_without_signals(parked)
