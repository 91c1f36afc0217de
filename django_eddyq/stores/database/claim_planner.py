"""Plans a claim among groups and limits: which partitions to serve, and which groups to park.

A partition is the ready jobs of one group at one priority. Ungrouped jobs are the group "". Grouped jobs that are
`exposed` are in an index, which the claim reads from group to group (a loose index scan) in round-robin order.

There are no more groups at their concurrency cap than running jobs, so skipping those has a bounded cost. The number of
groups that wait for a time is unbounded, so they are parked: their jobs are hidden (they leave that index), and one
Parking row brings claims back to the group at its wake time.
"""

from collections import Counter
from collections.abc import Sequence
from math import inf
from time import monotonic_ns

from django_eddyq.domain.claims import GROUP_INDEX, ClaimedRow, ClaimRequest, ClaimResult
from django_eddyq.domain.jobs import State
from django_eddyq.domain.limits import (
    DUE_SOON_THRESHOLD_MICROS,
    MAX_RECHECK_DELAY_MICROS,
    Limit,
    LimiterState,
    get_queue_limiter_name,
)
from django_eddyq.domain.values import MICROS_PER_SECOND
from django_eddyq.stores.batching import BATCH_SIZE
from django_eddyq.stores.database.claimer import ClaimAllocation, JobClaimer
from django_eddyq.stores.database.dialect import Dialect
from django_eddyq.stores.database.group_rotation import MAX_PAGE_SIZE, GroupRotation
from django_eddyq.stores.database.limiters import read_limiter_states

MAX_SKIPPED_GROUPS = 16  # Up to this many groups that wait only briefly are skipped instead of parked.
RETRY_DELAY_MICROS = 5_000


class ClaimPlanner:
    """The state of one call of `claim_jobs` or `get_start_delay`. Use it once, inside `begin_planned_claim`."""

    def __init__(self, db: Dialect, claimer: JobClaimer, rotation: GroupRotation, request: ClaimRequest) -> None:
        self._db = db
        self._claimer = claimer
        self._rotation = rotation
        self._request = request
        self._due_priorities: dict[str, int] = {}  # The highest priority of each parked group that is due.
        self._visited_priorities: dict[str, int] = {}  # The priority at which each group was last evaluated.
        self._wake_times: dict[str, int] = {}  # For each group that may be parked.
        self._retry_times: list[int] = []  # When something that is blocked now may start.
        self._is_blocked = False  # Whether a job waits for a running job to end.
        self._chosen_priority = 0
        self.has_groups = True

    def claim_jobs(self) -> ClaimResult:
        queue_allocation = self._allocate_queue()
        if not queue_allocation.job_count:
            return self._build_result([], has_more=False)
        allocations = self._choose_allocations(queue_allocation.job_count)
        rows: Sequence[ClaimedRow] = []
        if allocations:
            rows = self._claimer.claim_allocations(self._request, allocations, queue_allocation, self._now)
            if not rows:
                # Another worker claimed the jobs first, or another transaction has locked them.
                self._retry_times.append(self._now + RETRY_DELAY_MICROS)
                allocations, rows = self._claim_lower_priorities(allocations, queue_allocation)
        self._plan_parking_of_served_groups(allocations, rows)
        has_more_to_park = self._park_groups()
        is_capped = any(allocation.limit.is_capped for allocation in (queue_allocation, *allocations))
        return self._build_result(rows, has_more=bool(rows) or has_more_to_park, is_capped=is_capped)

    def get_start_delay(self) -> float | None:
        """Plan a claim without executing it. See `ClaimOperations.get_start_delay`."""
        capacity = self._allocate_queue().job_count
        # While there are more groups to park, one that may start can be behind them.
        if capacity and (self._choose_allocations(capacity) or self._park_groups()):
            return 0.0
        return self._get_retry_delay()

    def _build_result(self, rows: Sequence[ClaimedRow], *, has_more: bool, is_capped: bool = False) -> ClaimResult:
        now = self._now + (monotonic_ns() - self._started_ns) // 1000
        return ClaimResult(rows, now, has_more, self._get_retry_delay(), self._is_blocked, is_capped)

    def _get_retry_delay(self) -> float | None:
        if not self._retry_times:
            return None
        return max(0, min(self._retry_times) - self._now) / MICROS_PER_SECOND

    # The queue

    def _allocate_queue(self) -> ClaimAllocation:
        """Read the queue's state, and return how many jobs its own limit allows."""
        queue = self._request.queue
        limit = self._request.rules.of_queue(queue)
        limiter_name = get_queue_limiter_name(queue)
        overview = self._claimer.get_queue_overview(queue, limit.get_bucket_name(limiter_name))
        self._started_ns = monotonic_ns()
        self._now = overview.now
        self._ungrouped_priority = overview.ungrouped_priority
        self._grouped_priority = overview.grouped_priority
        self.has_groups = overview.has_groups
        running_count = 0
        if limit.concurrency:
            ((running_count,),) = self._db.run_query("count_running_in_queue", {"queue": queue})
        state = LimiterState(running_count, overview.bucket_full_at or 0)
        capacity = self._get_allowed_count(limit, state, self._request.limit)
        if not capacity:
            self._record_blocked(limit, state)
        elif overview.first_wake_time is not None:
            self._read_due_groups()
        return ClaimAllocation(limiter_name, 0, capacity, limit, state)

    def _read_due_groups(self) -> None:
        """Read one page of the parked groups whose wake time has passed, and unpark those without ready jobs."""
        params = {"queue": self._request.queue, "now": self._now, "limit": MAX_PAGE_SIZE}
        rows = self._db.run_query("list_due_parked_groups", params)
        self._retry_times += [wake_at for (wake_at,) in self._db.run_query("get_next_wake_time", params)]
        if empty_groups := [group for group, priority in rows if priority is None]:
            self._claimer.unpark_groups(self._request.queue, empty_groups, self._now)
        if len(rows) == MAX_PAGE_SIZE:
            self._retry_times.append(self._now + RETRY_DELAY_MICROS)
        self._due_priorities = {group: priority for group, priority in rows if priority is not None}

    def _get_allowed_count(self, limit: Limit, state: LimiterState, max_count: int) -> int:
        if limit.rate:
            # A token must correspond to a real start, so jobs under a rate are never prefetched.
            max_count = min(max_count, self._request.startable)
        return min(limit.get_available_capacity(state, self._now), max_count)

    def _record_blocked(self, limit: Limit, state: LimiterState) -> int | None:
        """Record why `limit` allows no start. Return its next start time, or None if it waits for a job to end."""
        start_time = limit.get_next_start_time(state, self._now)
        if start_time > self._now:
            self._retry_times.append(start_time)
            return start_time
        self._is_blocked = True
        return None

    # Choosing partitions

    def _choose_allocations(self, capacity: int, below_priority: float = inf) -> list[ClaimAllocation]:
        """Return the allocations of the first page of groups that has any, trying the priorities downwards."""
        queue = self._request.queue
        grouped_priority = self._grouped_priority
        # The groups that the index scan may not find, with their priorities.
        extras = {group: priority for group, priority in self._due_priorities.items() if priority < below_priority}
        if self._ungrouped_priority is not None:
            extras[""] = self._ungrouped_priority
        while extras or grouped_priority is not None:
            priorities = list(extras.values())
            if grouped_priority is not None:
                priorities.append(grouped_priority)
            priority = self._chosen_priority = max(priorities)
            has_exposed_jobs = grouped_priority == priority
            extra_groups = [group for group in extras if extras[group] == priority]
            pages = self._rotation.iterate_pages(
                queue, priority, capacity, extra_groups, has_exposed_jobs=has_exposed_jobs
            )
            for groups in pages:
                candidates = self._allocate_groups(groups, priority, capacity)
                if allocations := _share_capacity(candidates, capacity, self._request.startable):
                    self._rotation.set_cursor(queue, priority, allocations[-1].group)
                    return allocations
                if len(self._get_priorities_to_hide()) >= MAX_PAGE_SIZE:
                    return []
            extras = {group: extras[group] for group in extras if extras[group] < priority}
            if has_exposed_jobs:
                grouped_priority = self._get_lower_priority("get_lower_grouped_priority", priority)
        return []

    def _get_lower_priority(self, query_name: str, priority: int) -> int | None:
        rows = self._db.run_query(query_name, {"queue": self._request.queue, "priority": priority})
        return rows[0][0] if rows else None

    def _claim_lower_priorities(
        self, allocations: list[ClaimAllocation], queue_allocation: ClaimAllocation
    ) -> tuple[list[ClaimAllocation], Sequence[ClaimedRow]]:
        """After `allocations` gave no jobs, try each priority twice, downwards. Return the last ones and their jobs."""
        below_priority = inf
        while True:
            empty_priority = self._chosen_priority
            lower_ungrouped = self._get_lower_priority("get_lower_ungrouped_priority", empty_priority)
            lower_grouped = self._get_lower_priority("get_lower_grouped_priority", empty_priority)
            has_lower_due = any(priority < empty_priority for priority in self._due_priorities.values())
            if lower_ungrouped is None and lower_grouped is None and not has_lower_due:
                return allocations, []
            # The same priority again first, because the cursor has advanced to its other groups.
            for is_lower in (False, True):
                if is_lower:
                    self._ungrouped_priority = lower_ungrouped
                    self._grouped_priority = lower_grouped
                    below_priority = empty_priority
                next_allocations = self._choose_allocations(queue_allocation.job_count, below_priority)
                if not next_allocations:
                    return allocations, []
                allocations = next_allocations
                if rows := self._claimer.claim_allocations(self._request, allocations, queue_allocation, self._now):
                    return allocations, rows

    def _allocate_groups(self, groups: list[str], priority: int, capacity: int) -> list[ClaimAllocation]:
        """Return what each of `groups` may start by its own limit, and record the wake times of blocked ones."""
        limits = {group: self._request.rules.of_group(group) for group in groups}
        states = read_limiter_states(self._db, limits)
        self._visited_priorities.update(dict.fromkeys(groups, priority))
        allocations = []
        for group, limit in limits.items():
            state = states.get(group) or LimiterState()
            allowed_count = self._get_allowed_count(limit, state, capacity)
            if not allowed_count:
                if start_time := self._record_blocked(limit, state):
                    self._wake_times[group] = start_time
                elif group in self._due_priorities:
                    self._wake_times[group] = self._now
            elif not limit.ordered:
                allocations.append(ClaimAllocation(group, priority, allowed_count, limit, state))
            elif len(allocations) < capacity:
                if allocation := self._allocate_ordered_group(group, limit, state):
                    allocations.append(allocation)
                elif group in self._due_priorities:
                    self._wake_times.setdefault(group, self._now)
        return allocations

    def _allocate_ordered_group(self, group: str, limit: Limit, state: LimiterState) -> ClaimAllocation | None:
        """Allocate the group's started job, or else its first in any queue, if that job is ready in this queue."""
        params = {"group": group, "queues": self._request.rules.all_queues}
        rows = self._db.run_query("get_started_group_job", params) or self._db.run_query("get_first_group_job", params)
        if not rows:
            return None
        queue, job_state, priority, run_at, job_id = rows[0]
        is_in_this_queue = queue == self._request.queue
        if job_state == State.READY and is_in_this_queue:
            return ClaimAllocation(group, priority, 1, limit, state, (run_at, job_id))
        # A job that is overdue in another queue waits for that queue's workers, not for a time.
        if job_state == State.SCHEDULED and (run_at > self._now or is_in_this_queue):
            wake_at = min(max(run_at, self._now + RETRY_DELAY_MICROS), self._now + MAX_RECHECK_DELAY_MICROS)
            self._wake_times[group] = wake_at
            self._retry_times.append(wake_at)
        self._is_blocked = True
        return None

    # Parking

    def _plan_parking_of_served_groups(self, allocations: list[ClaimAllocation], rows: Sequence[ClaimedRow]) -> None:
        start_counts = Counter(row[GROUP_INDEX] for row in rows)
        for group, _, _, limit, state, _ in allocations:
            # This makes it the last of the due groups, so that those beyond the first page are served too.
            if group in self._due_priorities:
                self._wake_times[group] = self._now
            # Park a group that has used its last token now. A later claim would have to park all such groups at once,
            # while other groups wait.
            if limit.rate and start_counts[group]:
                full_at = limit.get_refill_time_after(state, self._now, start_counts[group])
                start_time = limit.get_next_start_time(state._replace(full_at=full_at), self._now)
                if start_time > self._now + DUE_SOON_THRESHOLD_MICROS:
                    self._wake_times[group] = start_time

    def _get_priorities_to_hide(self) -> dict[str, int]:
        """Return the priority at which each group that waits for a time was evaluated."""
        return {
            group: self._visited_priorities[group] for group, wake_at in self._wake_times.items() if wake_at > self._now
        }

    def _park_groups(self) -> bool:
        """Park the groups that have wake times. Return whether there may be more groups to park or jobs to hide."""
        wake_times = self._wake_times
        if len(wake_times) <= MAX_SKIPPED_GROUPS:
            wake_times = {
                group: wake_at
                for group, wake_at in wake_times.items()
                if group in self._due_priorities or wake_at > self._now + DUE_SOON_THRESHOLD_MICROS
            }
        if not wake_times:
            return False
        to_hide = {group: priority for group, priority in self._get_priorities_to_hide().items() if group in wake_times}
        hidden_count = self._claimer.park_groups(self._request.queue, wake_times, to_hide)
        return hidden_count >= BATCH_SIZE or len(to_hide) >= MAX_PAGE_SIZE


def _share_capacity(allocations: list[ClaimAllocation], capacity: int, startable: int) -> list[ClaimAllocation]:
    """Return `allocations`, in order, reduced to equal shares of `capacity`. Only `startable` jobs may have a rate."""
    shared = []
    for index, allocation in enumerate(allocations):
        equal_share = -(-capacity // (len(allocations) - index))  # Rounded up.
        job_count = min(allocation.job_count, equal_share, startable if allocation.limit.rate else capacity)
        if job_count <= 0:
            break
        shared.append(allocation if job_count == allocation.job_count else allocation._replace(job_count=job_count))
        capacity -= job_count
        startable -= job_count
    return shared
