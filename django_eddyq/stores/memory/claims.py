"""The memory store's ClaimOperations."""

from collections.abc import Collection, Sequence

from django_eddyq.domain.claims import ClaimRequest, ClaimResult, JobSuccess, QueuePoll, RunningJob, StateTransition
from django_eddyq.domain.jobs import FINISHED_STATES, JobRecord, State
from django_eddyq.domain.limits import DUE_SOON_THRESHOLD_MICROS, Limit, LimiterState, Rules, get_queue_limiter_name
from django_eddyq.domain.values import MICROS_PER_SECOND
from django_eddyq.stores.batching import BATCH_SIZE, MAX_BATCH_BYTES
from django_eddyq.stores.interfaces import DEBOUNCE_RECHECK_MICROS, ClaimOperations
from django_eddyq.stores.memory.claim_planner import Partition, get_partition
from django_eddyq.stores.memory.state import MemoryComponent, atomic


class MemoryClaims(MemoryComponent, ClaimOperations):
    # From scheduled to ready

    @atomic
    def poll_queues(self, queues: Sequence[str]) -> QueuePoll:
        table, now = self.state.table, self.state.get_time()
        ready_queues = []
        due_times = []
        for queue in queues:
            unblock_time = table.planner.unblock_due_partitions(queue, now)
            is_unblocked_soon = unblock_time is not None and unblock_time <= now + DUE_SOON_THRESHOLD_MICROS
            if table.planner.has_eligible_partitions(queue) or is_unblocked_soon:
                ready_queues.append(queue)
            due_times += [run_at for run_at, _ in table.time_indexes[State.SCHEDULED, queue].list_earliest(1)]
        next_due_delay = _get_seconds_until(min(due_times, default=None), now)
        return QueuePoll(ready_queues, next_due_delay, bool(self.state.graph.pending_callbacks))

    @atomic
    def promote_due_jobs(self, queues: Sequence[str]) -> int:
        table, now = self.state.table, self.state.get_time()
        due_ids = [
            job_id
            for queue in queues
            for run_at, job_id in table.time_indexes[State.SCHEDULED, queue].list_earliest(BATCH_SIZE)
            if run_at <= now
        ]
        promoted_count = 0
        for job in table.get_jobs(due_ids):
            has_started_predecessor = table.started_debounced_jobs.get(job.key or "", job.id) != job.id
            if has_started_predecessor:
                table.update(job, run_at=now + DEBOUNCE_RECHECK_MICROS)
            else:
                table.update(job, state=State.READY)
                promoted_count += 1
        return promoted_count

    # From ready to running

    @atomic
    def claim_jobs(self, request: ClaimRequest) -> ClaimResult:
        planner, now, queue = self.state.table.planner, self.state.get_time(), request.queue
        limit = request.rules.of_queue(queue)
        limiter_state = self._get_queue_limiter_state(queue, limit)
        capacity = limit.get_available_capacity(limiter_state, now)
        if not capacity:
            delay = _get_limiter_delay(limit, limiter_state, now)
            return ClaimResult([], now, has_more=False, retry_delay=delay, is_blocked=delay is None)
        max_count = min(capacity, request.limit)
        if limit.rate:
            max_count = min(max_count, request.startable)
        planner.unblock_due_partitions(queue, now)
        jobs = self._claim_round_robin(request, max_count, now)
        self._consume_tokens(get_queue_limiter_name(queue), limit, now, len(jobs))
        delay = _get_seconds_until(planner.unblock_due_partitions(queue, now), now)
        has_more = planner.has_eligible_partitions(queue)
        return ClaimResult(jobs, now, has_more=has_more, retry_delay=delay, is_capped=limit.is_capped)

    @atomic
    def get_start_delay(self, queue: str, rules: Rules) -> float | None:
        planner, now = self.state.table.planner, self.state.get_time()
        limit = rules.of_queue(queue)
        limiter_state = self._get_queue_limiter_state(queue, limit)
        if not limit.get_available_capacity(limiter_state, now):
            return _get_limiter_delay(limit, limiter_state, now)
        unblock_time = planner.unblock_due_partitions(queue, now)
        return 0.0 if planner.has_eligible_partitions(queue) else _get_seconds_until(unblock_time, now)

    @atomic
    def preview_tasks(self, request: ClaimRequest) -> set[str]:
        table = self.state.table
        ids = table.planner.preview_job_ids(request.queue, request.limit, lifo=request.lifo)
        return {table.records[job_id].task for job_id in ids}

    @atomic
    def recheck_blocked_groups(self, queues: Sequence[str]) -> None:
        for queue in queues:
            self.state.table.planner.unblock_queue(queue)

    def _claim_round_robin(self, request: ClaimRequest, max_count: int, now: int) -> list[JobRecord]:
        """Claim one job from each eligible partition in turn, up to `max_count` jobs or MAX_BATCH_BYTES."""
        table = self.state.table
        jobs: list[JobRecord] = []
        payload_size = 0
        while table.planner.has_eligible_partitions(request.queue):
            if len(jobs) >= max_count or payload_size > MAX_BATCH_BYTES:
                break
            partition = table.planner.get_next_partition(request.queue)
            group_limit = request.rules.of_group(partition[2])
            # A rate's token must correspond to a real start, so jobs under a rate are never prefetched.
            if group_limit.rate and len(jobs) >= request.startable:
                break
            table.planner.rotate_partition(partition)
            if job := self._admit_next_job(partition, group_limit, request.lifo, now):
                job = table.update(job, state=State.RUNNING, worker=request.worker, claim=request.token, started_at=now)
                jobs.append(job)
                payload_size += len(job.payload)
        return jobs

    def _admit_next_job(self, partition: Partition, limit: Limit, lifo: bool, now: int) -> JobRecord | None:
        """Return the next job of `partition` and charge it to its group's `limit`, or block the partition."""
        table = self.state.table
        _, _, group = partition
        limiter_state = self._get_limiter_state(group, limit)
        if not limit.get_available_capacity(limiter_state, now):
            table.planner.block_partition(partition, limit.get_next_start_time(limiter_state, now), now)
            return None
        if limit.ordered:
            job = self._get_first_ordered_job(group)
            if job.state != State.READY or get_partition(job) != partition:
                if job.state == State.READY:
                    table.planner.unblock_partition(get_partition(job))
                table.planner.block_partition(partition, until=now, now=now)
                return None
            table.started_ordered_jobs[group] = job.id
        else:
            _, job_id = table.planner.ready_jobs[partition].get_next_entry(lifo=lifo)
            job = table.records[job_id]
        if job.debounce and job.key and table.started_debounced_jobs.get(job.key) != job.id:
            # It releases its key, so that the next enqueue creates a new job.
            table.started_debounced_jobs[job.key] = table.unique_key_owners.pop(job.key)
        self._consume_tokens(group, limit, now, 1)
        return job

    def _get_first_ordered_job(self, group: str) -> JobRecord:
        """Return the group's started job, or else its earliest ready job of the highest priority, in any queue."""
        table = self.state.table
        if group in table.started_ordered_jobs:
            return table.records[table.started_ordered_jobs[group]]
        candidates = []
        for partition in table.planner.partitions_by_group[group]:
            _, priority, _ = partition
            run_at, job_id = table.planner.ready_jobs[partition].get_next_entry(lifo=False)
            candidates.append((-priority, run_at, job_id))
        _, _, job_id = min(candidates)
        return table.records[job_id]

    def _get_limiter_state(self, name: str, limit: Limit) -> LimiterState:
        times = self.state.limiter_times
        full_at = times.get(limit.get_bucket_name(name), 0) if limit.rate else 0
        return LimiterState(self.state.table.running_counts[name], full_at, times.get(name, 0))

    def _get_queue_limiter_state(self, queue: str, limit: Limit) -> LimiterState:
        running_count = self.state.table.job_counts[State.RUNNING, queue]
        return self._get_limiter_state(get_queue_limiter_name(queue), limit)._replace(running=running_count)

    def _consume_tokens(self, name: str, limit: Limit, now: int, count: int) -> None:
        """Take `count` tokens from the bucket of the limiter `name`, by advancing the time when it is full (GCRA)."""
        if limit.rate and count:
            full_at = limit.get_refill_time_after(self._get_limiter_state(name, limit), now, count)
            self.state.limiter_times[limit.get_bucket_name(name)] = full_at

    # From running to any other state

    @atomic
    def complete_jobs(self, successes: Sequence[JobSuccess]) -> int:
        table = self.state.table
        completed_count = 0
        for job_id, claim_token, started_at, finished_at, result in successes:
            if job := table.get_claimed_job(job_id, claim_token):
                table.update(
                    job,
                    state=State.SUCCEEDED,
                    claim=None,
                    attempts=job.attempts + 1,
                    result=result,
                    started_at=started_at,
                    finished_at=finished_at,
                )
                completed_count += 1
        return completed_count

    @atomic
    def apply_transitions(self, transitions: Sequence[StateTransition]) -> int:
        now = self.state.get_time()
        applied_count = 0
        for transition in transitions:
            if job := self.state.table.get_claimed_job(transition.id, transition.claim):
                self._apply_transition(job, transition, now)
                applied_count += 1
        return applied_count

    def _apply_transition(self, job: JobRecord, transition: StateTransition, now: int) -> None:
        if group := transition.hold:
            times = self.state.limiter_times
            times[group] = max(now + transition.delay, times.get(group, 0))
        is_cancelled = job.cancel_requested and transition.state != State.FAILED
        new_state = State.CANCELLED if is_cancelled else transition.state
        self.state.table.update(
            job,
            state=new_state,
            claim=None,
            attempts=job.attempts + transition.attempts,
            losses=job.losses + transition.losses,
            history=job.history if transition.history is None else transition.history,
            run_at=now + transition.delay if transition.state == State.SCHEDULED else job.run_at,
            finished_at=now if new_state in FINISHED_STATES else None,
        )

    @atomic
    def list_running_jobs(
        self, *, claims: Collection[int] | None = None, queues: Sequence[str] | None = None, orphaned: bool = False
    ) -> list[RunningJob]:
        table = self.state.table
        return [
            RunningJob(job.id, job.claim or 0, job.queue, job.worker, job.cancel_requested)
            for job in table.get_jobs(sorted(table.running_ids))
            if (claims is None or job.claim in claims)
            and (queues is None or job.queue in queues)
            and not (orphaned and job.worker in self.state.leases)
        ]


def _get_limiter_delay(limit: Limit, limiter_state: LimiterState, now: int) -> float | None:
    """Return the seconds until an exhausted limiter admits a job, or None if it waits for a running job to end."""
    return _get_seconds_until(limit.get_next_start_time(limiter_state, now), now) or None


def _get_seconds_until(time: int | None, now: int) -> float | None:
    return None if time is None else (time - now) / MICROS_PER_SECOND
