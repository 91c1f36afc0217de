"""Tasks with `chunk_size`: one call, in one slot, handles many jobs. Each job keeps its own attempts and result."""

from collections.abc import Awaitable, Callable
from copy import copy
from dataclasses import dataclass, field
from functools import cache
from time import monotonic
from typing import Any

from asgiref.sync import sync_to_async

from django_eddyq.domain import history, transitions
from django_eddyq.domain.claims import CLAIMED_FIELDS, PAYLOAD_INDEX, JobSuccess, StateTransition
from django_eddyq.domain.codec import decode_value
from django_eddyq.domain.errors import Fail
from django_eddyq.domain.masking import mask_text
from django_eddyq.domain.values import abbreviate_repr
from django_eddyq.stores.batching import MAX_BATCH_BYTES
from django_eddyq.tasks import signals
from django_eddyq.tasks.context import TaskContext
from django_eddyq.tasks.results.handle import JobHandle
from django_eddyq.tasks.secrets import collect_secrets_to_mask
from django_eddyq.worker.base.diagnostics.redaction import redact_job_secrets
from django_eddyq.worker.execution.attempt import Attempt, AttemptResult, Unfinished
from django_eddyq.worker.reporting.metrics import QueueMetricsCollector

METADATA_INDEX = CLAIMED_FIELDS.index("metadata")
MAX_CHUNK_PAYLOAD_BYTES = 4 * MAX_BATCH_BYTES


class Chunk(Attempt):
    """Represents the attempts `members` in a runner, under the first one's job id.

    It submits each member's result to that member's claim, so its methods return None instead of a result.
    """

    def __init__(self, members: list[Attempt]) -> None:
        first = members[0]
        # Expiry, results, signals and metrics apply to each member, so they are disabled for the chunk itself.
        config = copy(first.execution_config)
        config.expiry = None
        claim = copy(first.claim)
        claim.submit_result = lambda result: None
        claim.has_signal_receivers = False
        claim.queue_metrics = QueueMetricsCollector()
        claim.epoch = members[-1].claim.epoch
        claim.start_deadline_ns += int(config.chunk_wait * 1e9)
        super().__init__(first.claimed_row, claim, config)
        self.members = members  # Those whose results have not been submitted.
        self._return_values: Any = None  # What the task returned: None, or a value or an exception for each member.
        self._error: BaseException | None = None  # What the call as a whole raised.

    def create_release_transition(self, delay: float = 0) -> Any:
        while self.members:
            member = self.members.pop()
            member.claim.submit_result(member.create_release_transition(delay))

    def run(self, has_open_transaction: Callable[[], bool]) -> AttemptResult:
        if self._start_members():
            super().run(has_open_transaction)
            if not self.interrupter or self.acquire_result_ownership():
                self._submit_member_results()
        return None

    async def arun(self, wait_for_thread_calls: Callable[[Attempt], Awaitable[bool]]) -> AttemptResult:
        if await sync_to_async(self._start_members)():
            await super().arun(wait_for_thread_calls)
            await sync_to_async(self._submit_member_results)()
        self.cancel_callback = None
        return None

    def end_blocked_attempt(self, thread_id: int) -> AttemptResult:
        super().end_blocked_attempt(thread_id)
        self._submit_member_results()
        return None

    def handle_failure(self, error: BaseException) -> None:
        self._error = error

    def handle_internal_error(self, error: BaseException, task_error_class: type | None = None) -> None:
        while self.members:
            member = self.members.pop()
            member.claim.submit_result(member.handle_internal_error(error, task_error_class))

    def _start_members(self) -> bool:
        """Cancel the members that have expired, and send `task_started` for the others. Return whether any remain."""
        started_members = []
        for member in self.members:
            member.started_at_ns, member.deadline_ns = self.started_at_ns, self.deadline_ns
            if member.execution_config.expiry is not None:
                job, now = member.build_job_record(), member.claim.get_store_time()
                if member.execution_config.has_expired(job, now):
                    expiry = Unfinished(transitions.build_expiry(job, now))
                    member.claim.submit_result(member.handle_failure(expiry))
                    continue
            started_members.append(member)
            if member.claim.has_signal_receivers:
                signals.task_started.send(JobHandle(member.build_job_record()))
        self.members = started_members
        return bool(started_members)

    def _call_task(self, context: TaskContext) -> Any:
        payloads = [decode_value(member.claimed_row[PAYLOAD_INDEX]) for member in self.members]
        # Each job has one argument, passed by position or by keyword.
        items = [args[0] if args else next(iter(kwargs.values())) for args, kwargs in payloads]
        if self.execution_config.takes_context:
            return self.execution_config.task_function(context, items)
        return self.execution_config.task_function(items)

    def _create_success(self, return_value: Any) -> JobSuccess:
        has_value_per_member = isinstance(return_value, list | tuple) and len(return_value) == len(self.members)
        if return_value is not None and not has_value_per_member:
            raise Fail(
                f"A chunk task must return None, or a list with a result or an exception for each of its "
                f"{len(self.members)} items, not {abbreviate_repr(return_value)}."
            )
        self._return_values = return_value
        # Raises if the call timed out or was stopped. The success itself is never stored.
        return super()._create_success(None)

    def _submit_member_results(self) -> None:
        members = self.members.copy()
        values: Any = self._return_values
        if self._error is not None or values is None:
            values = [self._error] * len(members)
        # One exception may quote the arguments of every member.
        has_errors = any(isinstance(value, BaseException) for value in values)
        jobs = [member.build_job_record() for member in members] if has_errors else []
        secrets = {secret for job in jobs for secret in collect_secrets_to_mask(job)}
        mask_secrets = cache(lambda text: mask_text(text, secrets))
        with redact_job_secrets(*jobs):
            self.members.reverse()
            for member, value in zip(members, values, strict=True):
                result = self._create_member_result(member, value)
                if secrets and isinstance(result, StateTransition) and isinstance(value, BaseException):
                    result = _mask_latest_error(result, mask_secrets)
                # Removed one by one, so that after an internal error the list holds the members without a result.
                self.members.pop().claim.submit_result(result)

    def _create_member_result(self, member: Attempt, value: Any) -> AttemptResult:
        """`value` is the member's return value or exception."""
        member.stop_reason = self.stop_reason
        if isinstance(self._error, Unfinished):
            # The task returned early because of a shutdown.
            return member.handle_failure(Unfinished(member.create_shutdown_transition()))
        if isinstance(value, BaseException):
            return member.handle_failure(value)
        member.deadline_ns = 0  # The call returned before its timeout.
        return member.handle_success(value)


def _mask_latest_error(transition: StateTransition, mask_secrets: Callable[[str], str]) -> StateTransition:
    """Mask the new history entry before it is stored, since code that displays it knows only that job's secrets."""
    if not transition.history:
        return transition
    *earlier_entries, entry = history.parse_history(transition.history)
    entry = entry._replace(message=mask_secrets(entry.message), traceback=mask_secrets(entry.traceback))
    return transition._replace(history=history.serialize_history([*earlier_entries, entry]))


@dataclass(slots=True)
class _PartialChunk:
    due_at: float  # The `monotonic()` time at which it runs even if it is not full.
    members: list[Attempt] = field(default_factory=list)
    payload_bytes: int = 0


class ChunkAccumulator:
    """Collects the attempts of chunk tasks until there are `chunk_size`, or the first has waited `chunk_wait`."""

    def __init__(self) -> None:
        self._partial_chunks: dict[object, _PartialChunk] = {}

    def __len__(self) -> int:
        """Return the number of waiting attempts. Safe to call from any thread."""
        return sum(len(chunk.members) for chunk in list(self._partial_chunks.values()))

    def add_attempts(self, attempts: list[Attempt]) -> list[Attempt]:
        """Return what can run now: those of `attempts` that are not chunked, and the chunks that have become full."""
        runnable = []
        for attempt in attempts:
            config, row = attempt.execution_config, attempt.claimed_row
            if not config.chunk_size:
                runnable.append(attempt)
                continue
            # Middleware sees only the first member's metadata, so all members must have the same.
            metadata = row[METADATA_INDEX] if config.middleware else None
            key = config.task_function, config.timeout, attempt.claim.store, metadata
            chunk = self._partial_chunks.get(key)
            if chunk is None:
                chunk = self._partial_chunks[key] = _PartialChunk(monotonic() + config.chunk_wait)
            chunk.members.append(attempt)
            chunk.payload_bytes += len(row[PAYLOAD_INDEX])
            if len(chunk.members) >= config.chunk_size or chunk.payload_bytes > MAX_CHUNK_PAYLOAD_BYTES:
                del self._partial_chunks[key]
                runnable.append(Chunk(chunk.members))
        return runnable

    def pop_due_chunks(self, *, ignore_deadlines: bool = False) -> list[Attempt]:
        """Remove and return the chunks that have waited `chunk_wait`, or with `ignore_deadlines` all of them."""
        now = monotonic()
        due_keys = [key for key, chunk in self._partial_chunks.items() if ignore_deadlines or chunk.due_at <= now]
        return [Chunk(self._partial_chunks.pop(key).members) for key in due_keys]
