"""Enqueues a job for each due tick. The job and the schedule's new `next_at` commit together, so exactly once."""

import logging
from collections import defaultdict
from collections.abc import Collection
from contextlib import nullcontext
from time import monotonic
from typing import Any

from django.db import InterfaceError, OperationalError, transaction
from django.db.models import F, QuerySet

from django_eddyq.conf.passwords import get_configured_passwords
from django_eddyq.domain.errors import QueueFull, UnknownTask
from django_eddyq.domain.masking import mask_text
from django_eddyq.domain.serialization import deserialize_job
from django_eddyq.domain.values import MICROS_PER_SECOND, sanitize_text
from django_eddyq.models import Schedule
from django_eddyq.stores.database.lock_errors import LockUnavailable
from django_eddyq.stores.registry import get_database_store
from django_eddyq.tasks import registry
from django_eddyq.tasks.base.call import Call
from django_eddyq.tasks.base.keys import hash_unique_key
from django_eddyq.tasks.base.stored_options import load_overrides, merge_stored_options
from django_eddyq.tasks.enqueue.submission import enqueue_scheduled_calls
from django_eddyq.tasks.schedules.table import build_schedule_job_record, get_schedule_queryset
from django_eddyq.tasks.secrets import collect_secrets_to_mask

logger = logging.getLogger("django_eddyq")

MAX_SCHEDULES_PER_TRANSACTION = 200
MAX_ERROR_LENGTH = 1000
# How long this process skips a schedule that it could not fire, by cause.
DEFAULT_RETRY_DELAY_SECONDS = 30.0
QUEUE_FULL_RETRY_DELAY_SECONDS = 2.0
LOCK_RETRY_DELAY_SECONDS = 0.5


def build_tick_calls(row: Schedule, ticks: list[int]) -> list[Call[Any]]:
    """Return the schedule's call for each of `ticks`, which are times in microseconds since 1970."""
    attributes, payload = deserialize_job(row.job)
    _overrides, module_name = load_overrides(attributes.options)
    task = registry.resolve_task(attributes.task, module_name)
    if not row.overlap and not attributes.key:
        # A unique key prevents overlap. " schedule" replaces the task name, to separate it from the tasks' keys.
        attributes = attributes._replace(key=hash_unique_key(" schedule", row.name))
    calls = []
    for tick in ticks:
        options = merge_stored_options(attributes.options, run_after={"at": tick})
        calls.append(Call(task, attributes._replace(options=options), payload))
    return calls


def _collect_schedule_secrets(row: Schedule) -> list[str]:
    """Return the values to mask in the schedule's error, which is logged and displayed and may quote its arguments."""
    try:
        return collect_secrets_to_mask(build_schedule_job_record(row))
    except Exception:  # A corrupt row must not stop the other schedules.
        return list(get_configured_passwords())


class TickEnqueuer:
    """Enqueues the jobs of due schedules. `declared_names` are the schedules that this process's code declares."""

    def __init__(self, declared_names: Collection[str]) -> None:
        self._declared_names = declared_names
        # By primary key, the monotonic time until which a schedule is left to other processes, because this one's
        # code does not declare it or failed to fire it.
        self._skipped_until: dict[int, float] = {}

    def get_next_tick_delay(self) -> float | None:
        """Return the seconds until the next tick, negative if it is overdue, or None if no schedule is active."""
        store_time = get_database_store().build_past_time_expression(0)
        schedules = self._get_active_schedules().annotate(delay_micros=F("next_at") - store_time)
        delay_micros: int | None = schedules.values_list("delay_micros", flat=True).first()
        return None if delay_micros is None else delay_micros / MICROS_PER_SECOND

    def enqueue_due_ticks(self) -> int:
        """Enqueue the due ticks of the schedules that no other process has locked. Return how many it locked."""
        store = get_database_store()
        with store.begin_write_transaction():
            now = store.get_time()
            due_rows = self._get_active_schedules().filter(next_at__lte=now)
            rows = list(due_rows.select_for_update(skip_locked=True)[:MAX_SCHEDULES_PER_TRANSACTION])
            calls_by_row: dict[Schedule, list[Call[Any]]] = {}
            ticks_by_row: dict[Schedule, list[int]] = {}
            for row in rows:
                if row.release and row.name not in self._declared_names:
                    self._skip_schedule(row, DEFAULT_RETRY_DELAY_SECONDS)
                    continue
                try:
                    ticks_by_row[row], row.next_at = row.timing.get_due_ticks(row.next_at, now)
                    calls_by_row[row] = build_tick_calls(row, ticks_by_row[row])
                except Exception as error:
                    self._record_failure(row, error)
            _advance_schedules(ticks_by_row, self._enqueue_calls(calls_by_row))
        return len(rows)

    def _get_active_schedules(self) -> QuerySet[Schedule]:
        """Return the schedules that are neither paused nor skipped, earliest first."""
        now = monotonic()
        self._skipped_until = {row_id: until for row_id, until in self._skipped_until.items() if until > now}
        unpaused = get_schedule_queryset().filter(paused=False)
        return unpaused.exclude(pk__in=list(self._skipped_until)).order_by("next_at")

    def _enqueue_calls(self, calls_by_row: dict[Schedule, list[Call[Any]]]) -> dict[Schedule, int]:
        """Return how many calls of each schedule were enqueued. One that fails is omitted, and keeps its ticks."""
        if len(calls_by_row) > 1:
            # Try one bulk enqueue first. If it fails, enqueue each schedule separately to isolate the failure.
            all_calls = [call for calls in calls_by_row.values() for call in calls]
            if _try_enqueue(all_calls) is None:
                return {row: len(calls) for row, calls in calls_by_row.items()}
        enqueued_counts = {}
        for row, calls in calls_by_row.items():
            count = len(calls)
            error = _try_enqueue(calls)
            # The missed ticks may exceed the queue's capacity even when it is empty.
            while isinstance(error, QueueFull) and count > 1:
                count //= 2
                error = _try_enqueue(calls[:count])
            if isinstance(error, LockUnavailable):
                self._skip_schedule(row, LOCK_RETRY_DELAY_SECONDS)
            elif error:
                self._record_failure(row, error)
            else:
                enqueued_counts[row] = count
        return enqueued_counts

    def _skip_schedule(self, row: Schedule, seconds: float) -> None:
        self._skipped_until[row.pk] = monotonic() + seconds

    def _record_failure(self, row: Schedule, error: Exception) -> None:
        """Skip the schedule for a while, and store and log `error` unless the row already has the same one."""
        delay = QUEUE_FULL_RETRY_DELAY_SECONDS if isinstance(error, QueueFull) else DEFAULT_RETRY_DELAY_SECONDS
        self._skip_schedule(row, delay)
        masked_error = mask_text(f"{type(error).__name__}: {error}", _collect_schedule_secrets(row))
        message = sanitize_text(masked_error, MAX_ERROR_LENGTH)
        if get_schedule_queryset().filter(pk=row.pk).exclude(error=message).update(error=message):
            level = logging.WARNING if isinstance(error, UnknownTask) else logging.ERROR
            logger.log(
                level, "The schedule %r cannot be fired, and is tried again in %g s: %s", row.name, delay, message
            )


def _try_enqueue(calls: list[Call[Any]]) -> Exception | None:
    """Enqueue `calls` in a savepoint. Return the exception if that fails, except that a database outage is raised."""
    store = get_database_store()
    # An application transaction may hold a unique key, and waiting for it would delay every other schedule.
    has_keys = any(call.attributes.key for call in calls)
    try:
        with (
            transaction.atomic(using=store.alias),
            store.fail_on_lock_wait() if has_keys else nullcontext(),
        ):
            enqueue_scheduled_calls(calls)
    except OperationalError, InterfaceError:
        # These affect every schedule. Other database errors come from one schedule, which must not stop the rest.
        raise
    except Exception as error:
        return error
    return None


def _advance_schedules(ticks_by_row: dict[Schedule, list[int]], enqueued_counts: dict[Schedule, int]) -> None:
    """Move each schedule past its enqueued ticks, with one UPDATE for the rows that get the same times."""
    row_ids_by_times = defaultdict(list)
    for row, count in enqueued_counts.items():
        ticks = ticks_by_row[row]
        next_at = ticks[count] if count < len(ticks) else row.next_at
        last_at = ticks[count - 1] if count else row.last_at
        row_ids_by_times[next_at, last_at].append(row.pk)
    for (next_at, last_at), row_ids in row_ids_by_times.items():
        get_schedule_queryset().filter(pk__in=row_ids).update(next_at=next_at, last_at=last_at, error="")
