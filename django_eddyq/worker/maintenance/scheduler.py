"""The thread that enqueues the ticks of the schedules. Any number may run, since each locks the schedules it fires."""

from threading import Event
from time import monotonic

from django_eddyq.conf import get_config
from django_eddyq.conf.stores import DATABASE_STORE_NAME
from django_eddyq.stores.registry import get_store
from django_eddyq.tasks.schedules.declarations import get_declared_schedules
from django_eddyq.tasks.schedules.firing import TickEnqueuer
from django_eddyq.tasks.schedules.table import ScheduleReconciler
from django_eddyq.worker.base.store_loop import OutageCallback, StoreLoop

# Polling finds the schedules that are added at run time. It is frequent enough that no first tick counts as missed.
POLL_INTERVAL_SECONDS = 1.5
CONTENTION_DELAY_SECONDS = 0.02
RECONCILE_TIMEOUT_SECONDS = 120


class Scheduler(StoreLoop):
    def __init__(self, report_outage: OutageCallback) -> None:
        super().__init__("scheduler", get_store(DATABASE_STORE_NAME), report_outage)
        self.caught_up_event = Event()  # Set once it has dealt with the ticks that were due when it started.
        self._reconciler = ScheduleReconciler(get_declared_schedules())
        self._tick_enqueuer = TickEnqueuer(self._reconciler.declared)
        self._next_reconcile_at = 0.0
        self._started_at: float | None = None

    def run_iteration(self) -> None:
        if monotonic() >= self._next_reconcile_at:
            with self.store.translate_store_errors(timeout=RECONCILE_TIMEOUT_SECONDS):
                self._reconciler.reconcile()
            self._next_reconcile_at = monotonic() + get_config().lease / 3
        self._started_at = self._started_at or monotonic()
        with self.store.translate_store_errors():
            delay = self._tick_enqueuer.get_next_tick_delay()  # Negative if overdue, and None without any schedule.
            # Ticks after the start do not count, since some may be due at all times.
            was_due_at_start = delay is not None and monotonic() + delay <= self._started_at
            if delay is not None and delay <= 0:
                # If it finds no due schedule, another scheduler has locked them.
                delay = 0 if self._tick_enqueuer.enqueue_due_ticks() else CONTENTION_DELAY_SECONDS
        self.record_success()
        is_catching_up = was_due_at_start and delay == 0
        if not is_catching_up:
            self.caught_up_event.set()
        self.stop_event.wait(POLL_INTERVAL_SECONDS if delay is None else min(delay, POLL_INTERVAL_SECONDS))
