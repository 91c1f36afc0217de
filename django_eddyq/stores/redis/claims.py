"""Promotes and claims jobs in Redis, and stores their results.

The Lua is in scheduling.lua, claims.lua and running_jobs.lua. `report_refused_outcomes` is in restoration.lua.
"""

import json
import logging
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

from django_eddyq.domain.claims import (
    TASK_INDEX,
    ClaimRequest,
    ClaimResult,
    JobSuccess,
    QueuePoll,
    RunningJob,
    StateTransition,
)
from django_eddyq.domain.limits import Limit, Rules
from django_eddyq.domain.values import MICROS_PER_SECOND
from django_eddyq.stores.batching import BATCH_SIZE, MAX_BATCH_BYTES, split_into_batches
from django_eddyq.stores.interfaces import DEBOUNCE_RECHECK_MICROS, ClaimOperations
from django_eddyq.stores.redis.errors import ClaimsSuspended
from django_eddyq.stores.redis.jobs import TRANSITION_BATCH_SIZE
from django_eddyq.stores.redis.library import OperationCaller
from django_eddyq.stores.redis.replies import decode_strings
from django_eddyq.stores.redis.unclaimed_runs import serialize_ended_run

logger = logging.getLogger("django_eddyq")

SUSPENDED_RETRY_SECONDS = 0.1  # Between claims while the store verifies or recovers its data.


class RedisClaims(ClaimOperations):
    """Claim tokens are sent as text, because Lua's numbers would round them."""

    def __init__(self, call: OperationCaller, store_name: str) -> None:
        self._call = call
        self._store_name = store_name
        self._worker_id = ""  # Of this process's latest claim. An outcome does not name its worker.

    def poll_queues(self, queues: Sequence[str]) -> QueuePoll:
        delay_micros, has_pending_callbacks, *ready_queues = self._call("poll_queues", *queues)
        next_due_delay = int(delay_micros) / MICROS_PER_SECOND if delay_micros else None
        return QueuePoll(decode_strings(ready_queues), next_due_delay, bool(has_pending_callbacks))

    def promote_due_jobs(self, queues: Sequence[str]) -> int:
        changed_count = self._call("resolve_dependents")
        for queue in queues:
            for _ in range(BATCH_SIZE // TRANSITION_BATCH_SIZE):
                promoted_count = self._call("promote_due_jobs", queue, TRANSITION_BATCH_SIZE, DEBOUNCE_RECHECK_MICROS)
                changed_count += promoted_count
                if promoted_count < TRANSITION_BATCH_SIZE:
                    break
        return changed_count

    def claim_jobs(self, request: ClaimRequest) -> ClaimResult:
        rules = request.rules
        queue_limit = rules.of_queue(request.queue)
        self._worker_id = request.worker
        fields: dict[str, Any] = {
            "queue": request.queue,
            "limit": request.limit,
            "startable": request.startable,
            "remaining_bytes": MAX_BATCH_BYTES,
            "lifo": request.lifo,
            "worker": request.worker,
            "token": str(request.token),
            "queue_limit": _encode_limit(queue_limit),
            "has_group_rules": rules.has_group_rules,
            "group_limits": {},
        }
        # Only Python can match groups to rules. So the first reply may name the groups that are next in the round-robin
        # order, and a second call sends their limits.
        for _ in range(2):
            try:
                reply = self._call("claim_jobs", json.dumps(fields), resend=False)
            except ClaimsSuspended:
                return ClaimResult([], int(self._call("get_time")), has_more=False, retry_delay=SUSPENDED_RETRY_SECONDS)
            rows_json, large_bodies, missing_ids, unknown_groups, now, has_more, delay_micros, is_blocked = reply
            for job_id in missing_ids:
                logger.error(
                    "Job %s is skipped: its data is missing from the Redis store %r. Check that the server evicts no "
                    "keys, and that no other client deletes them.",
                    job_id.decode(),
                    self._store_name,
                )
            if rows_json != b"[]" or not unknown_groups:
                break
            groups = decode_strings(unknown_groups)
            fields["group_limits"] = {group: _encode_limit(rules.of_group(group)) for group in groups}
        rows = json.loads(rows_json)
        if large_bodies:
            _insert_large_bodies(rows, large_bodies)
        retry_delay = max(0, int(delay_micros)) / MICROS_PER_SECOND if delay_micros else None
        return ClaimResult(rows, int(now), bool(has_more), retry_delay, bool(is_blocked), queue_limit.is_capped)

    def get_start_delay(self, queue: str, rules: Rules) -> float | None:
        try:
            delay_micros = self._call("get_start_delay", queue, json.dumps(_encode_limit(rules.of_queue(queue))))
        except ClaimsSuspended:
            return SUSPENDED_RETRY_SECONDS
        return None if delay_micros is None else int(delay_micros) / MICROS_PER_SECOND

    def preview_tasks(self, request: ClaimRequest) -> set[str]:
        quoted_tasks = self._call("preview_tasks", request.queue, request.limit, MAX_BATCH_BYTES, int(request.lifo))
        return set(map(json.loads, quoted_tasks))

    def recheck_blocked_groups(self, queues: Sequence[str]) -> None:
        for queue in queues:
            cursor = b"0"
            while (cursor := self._call("recheck_blocked_groups", queue, cursor)) != b"0":
                pass

    def complete_jobs(self, successes: Sequence[JobSuccess]) -> int:
        return sum(self._store_outcomes(part, self._send_successes) for part in split_into_batches(successes))

    def apply_transitions(self, transitions: Sequence[StateTransition]) -> int:
        parts = split_into_batches(transitions, TRANSITION_BATCH_SIZE)
        return sum(self._store_outcomes(part, self._send_transitions) for part in parts)

    def _store_outcomes[T: (JobSuccess, StateTransition)](
        self, outcomes: Sequence[T], send: Callable[[Sequence[T]], int]
    ) -> int:
        """Call `send`, and save the `outcomes` that it refuses because of a data loss. Return how many it applied."""
        applied_count = send(outcomes)
        if applied_count == len(outcomes):
            return applied_count
        args: list[object] = []
        for outcome in outcomes:
            job_id, token = outcome[:2]
            args += job_id, token, serialize_ended_run(outcome, self._worker_id)
        restored_ids = decode_strings(self._call("report_refused_outcomes", *args))
        restored_outcomes = [outcome for outcome in outcomes if outcome[0] in restored_ids]
        return applied_count + (send(restored_outcomes) if restored_outcomes else 0)

    def _send_successes(self, successes: Sequence[JobSuccess]) -> int:
        return int(self._call("complete_jobs", *chain.from_iterable(successes), resend=False))

    def _send_transitions(self, transitions: Sequence[StateTransition]) -> int:
        encoded_transitions = [
            {
                "id": transition.id,
                "token": str(transition.claim),
                "state": transition.state,
                "delay": transition.delay,
                "attempts": transition.attempts,
                "losses": transition.losses,
                "history": transition.history,
                "held_group": transition.hold,
            }
            for transition in transitions
        ]
        return int(self._call("apply_transitions", json.dumps(encoded_transitions), resend=False))

    def list_running_jobs(
        self, *, claims: Collection[int] | None = None, queues: Sequence[str] | None = None, orphaned: bool = False
    ) -> list[RunningJob]:
        queue_and_worker_by_token = {}
        token_batches: list[list[bytes]] = []  # Each has up to BATCH_SIZE running jobs.
        job_count = BATCH_SIZE
        for token, queue, worker, has_lease, running_count in sorted(self._call("list_claims")):
            if claims is not None and int(token) not in claims:
                continue
            if (queues is not None and queue.decode() not in queues) or (orphaned and has_lease):
                continue
            queue_and_worker_by_token[token] = queue.decode(), worker.decode()
            if job_count + running_count > BATCH_SIZE:
                token_batches.append([])
                job_count = 0
            token_batches[-1].append(token)
            job_count += running_count
        return [
            RunningJob(job_id.decode(), int(token), *queue_and_worker_by_token[token], bool(cancel_requested))
            for tokens in token_batches
            for job_id, token, cancel_requested in self._call("list_running_jobs", *tokens)
        ]


@lru_cache(maxsize=256)
def _encode_limit(limit: Limit) -> dict[str, int]:
    """Return the fields of `limit` that apply, as limiters.lua reads them. Callers share the result."""
    fields: dict[str, int] = {}
    if limit.is_capped:
        fields["max_running"] = limit.max_running
    if limit.token_interval:
        fields["token_interval"] = limit.token_interval
        fields["bucket_size"] = limit.bucket_size
    if limit.ordered:
        fields["ordered"] = True
    if limit.paused:
        fields["paused"] = True
    return fields


def _insert_large_bodies(rows: list[list[Any]], large_bodies: list[bytes]) -> None:
    """Replace the null that some of `rows` have instead of their body with the fields of the next of `large_bodies`."""
    for row in reversed(rows):
        if row[TASK_INDEX] is None:
            row[TASK_INDEX : TASK_INDEX + 1] = json.loads(b"[%b]" % large_bodies.pop())
