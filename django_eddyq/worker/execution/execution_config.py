"""How to run a job: its task's declaration, its own options and its queue's settings, merged."""

from datetime import datetime, timedelta
from typing import Any

from django_eddyq.conf import cache_per_settings, get_config
from django_eddyq.domain import transitions
from django_eddyq.domain.claims import StateTransition
from django_eddyq.domain.errors import UnknownTask
from django_eddyq.domain.history import get_class_path
from django_eddyq.domain.jobs import JobRecord, State
from django_eddyq.domain.retry import DEFAULT_MAX_ATTEMPTS, Backoff, RetryPolicy
from django_eddyq.domain.streams import DEFAULT_STREAM_BUFFER, DEFAULT_STREAM_LIMIT
from django_eddyq.domain.values import to_micros
from django_eddyq.tasks import middleware, registry
from django_eddyq.tasks.base.stored_options import load_overrides
from django_eddyq.worker.base.diagnostics.logger import logger
from django_eddyq.worker.base.diagnostics.redaction import redact_job_secrets

DEFAULT_CHUNK_WAIT_SECONDS = 0.1
MAX_CACHED_CONFIGS = 2000  # Per queue.
EXPIRY_MARGIN_MICROS = 1000  # How long after its expiry a job becomes due, so that it is cancelled and not run.


class ExecutionConfig:
    def __init__(self, queue_name: str, task_name: str, options: str) -> None:
        """`options` is the job's stored JSON. Raises UnknownTask if it is unreadable, or the task cannot be found."""
        try:
            overrides, module = load_overrides(options)
        except (ValueError, TypeError, KeyError, ImportError) as error:
            raise UnknownTask(f"This release cannot read the job's options: {error!r}") from error
        task: Any = registry.resolve_task(task_name, module).copy_with_options(overrides)
        queue = get_config().get_queue(queue_name)
        self.task_function = task.entry_point
        self.uses_django_values: bool = task.uses_django_values
        self.is_async: bool = task.is_async
        self.takes_context: bool = task.takes_context
        self.is_atomic: bool = task.atomic
        self.expiry: datetime | timedelta | None = task.expires
        self.timeout: float | None = task.timeout or queue.timeout  # Seconds.
        self.timeout_ns = int((self.timeout or 0) * 1e9)  # 0 for no timeout.
        self.is_streaming: bool = task.is_generator
        self.stream_buffer_size: int = task.stream_buffer or DEFAULT_STREAM_BUFFER
        self.stream_limit: int = task.stream_limit or DEFAULT_STREAM_LIMIT
        self.chunk_size: int = task.chunk_size or 0  # 0 unless this is a chunk task.
        self.chunk_wait: float = DEFAULT_CHUNK_WAIT_SECONDS if task.chunk_wait is None else task.chunk_wait
        self.middleware = middleware.get_installed_middleware()
        # Whether the task can take the fast path of `Attempt.run`, which only calls its function. Most can.
        self.is_direct_call = not (
            self.takes_context
            or self.is_atomic
            or self.expiry is not None
            or self.middleware
            or self.is_streaming
            or self.chunk_size
        )
        self._retry_policy = _build_retry_policy(task, queue.max_attempts)

    def has_expired(self, job: JobRecord, now: int) -> bool:
        expires_at = self._get_expiry_time(job)
        return expires_at is not None and now > expires_at

    def apply_expiry(self, job: JobRecord, transition: StateTransition, now: int) -> StateTransition:
        """Return `transition`, changed if its delay would postpone the cancellation of `job` beyond its expiry."""
        expires_at = self._get_expiry_time(job)
        if expires_at is None or transition.state != State.SCHEDULED or now + transition.delay <= expires_at:
            return transition
        if transition.hold:
            # The group is blocked for the whole delay, so the job could not be claimed at its expiry. Cancel it now.
            return transitions.build_expiry(job, now)._replace(hold=transition.hold, delay=transition.delay)
        return transition._replace(delay=max(0, expires_at - now) + EXPIRY_MARGIN_MICROS)

    def _get_expiry_time(self, job: JobRecord) -> int | None:
        # A job that was retried manually has a `forgiven` count, and never expires.
        if self.expiry is None or job.forgiven is not None:
            return None
        if isinstance(self.expiry, datetime):
            return to_micros(self.expiry)
        return job.enqueued_at + self.expiry // timedelta(microseconds=1)

    def create_error_transition(self, job: JobRecord, error: BaseException, now: int) -> StateTransition:
        """Return the transition that spends an attempt: a retry if the policy allows it, or else a failure."""
        # Attempts before a manual retry do not count. `forgiven` is the value of `attempts` at the last such retry.
        attempt_number = job.attempts + 1 - (job.forgiven or 0)
        try:
            retry_delay = self._retry_policy.get_retry_delay(error, attempt_number)
        except Exception:
            # The logged traceback includes the task's own exception, which may quote its arguments.
            with redact_job_secrets(job):
                logger.exception("The backoff of %s raised an exception. Using the default Backoff().", job.task)
            retry_delay = Backoff()(attempt_number)
        return self.apply_expiry(job, transitions.build_failure(job, error, now, retry_delay), now)


def _build_retry_policy(task: Any, queue_max_attempts: int | None) -> RetryPolicy:
    if task.max_attempts:
        max_attempts = task.max_attempts
    elif task.is_generator:
        # Readers have already acted on a stream's items, so only the task itself can enable retries.
        max_attempts = 1
    else:
        max_attempts = queue_max_attempts or (DEFAULT_MAX_ATTEMPTS if task.expects_retries else 1)
    class_paths = None
    if task.retry_on is not None:
        class_paths = tuple(entry if isinstance(entry, str) else get_class_path(entry) for entry in task.retry_on)
    return RetryPolicy(max_attempts, task.backoff or Backoff(), class_paths)


class ExecutionConfigCache(dict[tuple[str, str], ExecutionConfig]):
    """One queue's configs by (task name, stored options), created on first lookup. A lookup can raise UnknownTask."""

    def __init__(self, queue: str) -> None:
        self._queue = queue

    def __missing__(self, key: tuple[str, str]) -> ExecutionConfig:
        if len(self) >= MAX_CACHED_CONFIGS:
            self.clear()
        try:
            config = self[key] = ExecutionConfig(self._queue, *key)
        except UnknownTask:
            raise
        except Exception as error:
            # The caller handles only UnknownTask. Any other error would leave all the claim's jobs running forever.
            raise UnknownTask(f"This worker cannot prepare the task {key[0]!r}: {error!r}") from error
        return config


@cache_per_settings
def get_execution_configs(queue: str) -> ExecutionConfigCache:
    return ExecutionConfigCache(queue)
