"""One worker: a fetcher and a completer thread for each store, a pool of task threads, and an event loop.

It has no loop of its own. Its owner (`WorkerProcess` or `Workers`) calls `start`, then `run_periodic_tasks` every
TICK_INTERVAL_SECONDS until `has_drained`, and then `close`. `retire`, `stop` and `abort` are increasingly urgent
ways to drain.
"""

from collections.abc import Collection
from threading import Event
from time import monotonic, monotonic_ns

from django_eddyq.conf import get_config
from django_eddyq.conf.stores import MEMORY_STORE_NAME
from django_eddyq.domain.claims import ID_INDEX
from django_eddyq.domain.workers import WorkerInfo, WorkerProblem
from django_eddyq.stores.registry import get_store_for_queue, group_queues_by_store
from django_eddyq.worker.base.diagnostics.logger import logger
from django_eddyq.worker.base.options import WorkerOptions
from django_eddyq.worker.base.slot_table import JobKey, SlotTable
from django_eddyq.worker.base.store_loop import OutageCallback
from django_eddyq.worker.execution.attempt import Attempt
from django_eddyq.worker.execution.attempt_state import StopReason
from django_eddyq.worker.execution.pools.async_pool import AsyncRunner
from django_eddyq.worker.execution.pools.thread_pool import ThreadRunner
from django_eddyq.worker.execution.worker_context import WorkerContext
from django_eddyq.worker.fetching.base_fetcher import BaseFetcher, WorkerComponents
from django_eddyq.worker.fetching.crash_isolation import SuspectGroup
from django_eddyq.worker.fetching.dispatcher import IsolationCallback, JobDispatcher
from django_eddyq.worker.fetching.fetcher import Fetcher
from django_eddyq.worker.fetching.isolated_fetcher import IsolatedFetcher
from django_eddyq.worker.fetching.rule_cache import RuleCache
from django_eddyq.worker.maintenance.callback_relay import CallbackRelay
from django_eddyq.worker.reporting.stream_writer import StreamWriter

TICK_INTERVAL_SECONDS = 0.1  # Seconds.
LAST_CLAIM_TIMEOUT_SECONDS = 2.0  # How long a retired worker waits for the reply to a claim that is in progress.
FLUSH_POLL_SECONDS = 0.01
RUNNER_CLOSE_TIMEOUT_SECONDS = 5.0
JOIN_TIMEOUT_SECONDS = 1.0


class Worker:
    def __init__(
        self,
        options: WorkerOptions,
        info: WorkerInfo,
        slot_table: SlotTable,
        report_outage: OutageCallback,
        *,
        use_main_thread: bool = False,
        isolate_suspects: IsolationCallback | None = None,
        suspect_group: SuspectGroup | None = None,
    ) -> None:
        """With `use_main_thread`, the owner must call `thread_runner.run_on_main_thread`.

        With a `suspect_group`, the worker runs those jobs instead of claiming any, and then retires.
        """
        self.info = info
        self.slot_table = slot_table
        self._grace = options.grace
        self._loop_blocked_seconds = 0.0
        self._retired_at = 0.0  # 0 until it retires.
        self._flush_events: list[Event] = []
        self._claimed_count_at_flush = -1
        self._fetchers: list[BaseFetcher] = []

        queues_by_store = group_queues_by_store(options.queues)
        self._callback_relay = CallbackRelay(report_outage)
        self._stream_writers = {store: StreamWriter(store, report_outage) for store in queues_by_store}
        self.worker_context = WorkerContext(lambda buffer: self._stream_writers[buffer.store].schedule_write(buffer))

        on_capacity = self._wake_fetchers_needing_capacity
        thread_slots, async_slots = range(options.threads), range(options.threads, options.slot_count)
        self.thread_runner = ThreadRunner(thread_slots, slot_table, on_capacity, use_main_thread=use_main_thread)
        self.async_runner = AsyncRunner(async_slots, slot_table, on_capacity, options.threads, self.worker_context)
        self.dispatcher = JobDispatcher(
            self.thread_runner, self.async_runner, options.max_jobs, on_capacity, isolate_suspects
        )

        is_memory_only = all(store.name == MEMORY_STORE_NAME for store in queues_by_store)
        self.rule_cache = RuleCache(
            report_outage, self._wake_all_fetchers, is_idle=self._has_no_jobs if is_memory_only else None
        )
        components = WorkerComponents(
            info=info,
            slot_table=slot_table,
            context=self.worker_context,
            dispatcher=self.dispatcher,
            rule_cache=self.rule_cache,
            report_outage=report_outage,
            request_callback_release=self._callback_relay.request_release,
        )
        if suspect_group:
            self._fetchers = [IsolatedFetcher(components, suspect_group, on_finished=self.retire)]
        else:
            self._fetchers = [Fetcher(components, store, queues) for store, queues in queues_by_store.items()]

    def start(self) -> None:
        self.slot_table.record_tick()
        self.rule_cache.start()
        for fetcher in self._fetchers:
            fetcher.completer.start()
            fetcher.start()

    @property
    def is_ready(self) -> bool:
        """Whether it has loaded the rules, and has a lease in the configured store of each of its queues."""
        is_registered = all(fetcher.is_registered for fetcher in self._fetchers if fetcher.is_primary_store)
        return bool(self.rule_cache.rules) and is_registered

    def run_periodic_tasks(self) -> None:
        self.slot_table.record_tick()
        is_look_ahead_due = self.dispatcher.run_periodic_tasks()
        if is_look_ahead_due:
            self._wake_fetchers_needing_capacity()
        for runner in self.dispatcher.runners:
            runner.interrupt_overdue_jobs(self._grace)
        self._loop_blocked_seconds = self.async_runner.measure_blocked_time()
        for group, snoozed_until_ns in list(self.worker_context.snoozed_groups.items()):
            if snoozed_until_ns < monotonic_ns():
                self.worker_context.snoozed_groups.pop(group, None)

    def get_problems(self) -> list[WorkerProblem]:
        """Return the problems that are visible only inside the worker's process."""
        problems = self.worker_context.problems.get_unexpired_problems()
        if self._loop_blocked_seconds > get_config().lease:
            problems.append(WorkerProblem("event_loop_blocked", ""))
        return problems

    def get_running_keys(self, *, is_async: bool) -> set[JobKey]:
        return {_get_job_key(attempt) for attempt in self.dispatcher.runners[is_async].get_running_attempts()}

    def cancel_job(self, key: JobKey, reason: StopReason = StopReason.CANCEL) -> None:
        """Ask the job to stop for `reason`, if it is running here."""
        for attempt in self.dispatcher.get_running_attempts():
            if _get_job_key(attempt) == key:
                attempt.request_stop(reason)

    def remove_job_limit(self) -> None:
        """Keep claiming past `max_jobs`."""
        if self.dispatcher.max_jobs is not None:
            self.dispatcher.max_jobs = None
            self._wake_fetchers_needing_capacity()

    def retire(self) -> None:
        """Claim no more jobs, and release those that have not started. Running jobs are not affected."""
        self._retired_at = self._retired_at or monotonic()
        self.dispatcher.close()
        self.rule_cache.request_stop()
        for fetcher in self._fetchers:
            fetcher.request_stop()

    def stop(self) -> None:
        """Retire, and set `should_stop` for the running jobs."""
        self.retire()
        self.worker_context.is_stopping = True

    def abort(self) -> None:
        """Stop, and cancel the async jobs so that they can clean up. Call it when the grace period is over."""
        self.stop()
        for attempt in self.dispatcher.get_running_attempts():
            attempt.request_stop(StopReason.SHUTDOWN)

    def has_drained(self, ignored_keys: Collection[JobKey] = ()) -> bool:
        """Return whether the worker has retired, and has stored the outcomes of all its jobs except `ignored_keys`."""
        if not self._retired_at:
            return False
        may_be_claiming = any(fetcher.is_alive() for fetcher in self._fetchers)
        if may_be_claiming and monotonic() < self._retired_at + LAST_CLAIM_TIMEOUT_SECONDS:
            return False
        claimed_count = self.dispatcher.claimed_count
        ignored_count = sum(_get_job_key(attempt) in ignored_keys for attempt in self.dispatcher.get_running_attempts())
        if claimed_count > ignored_count:
            return False
        # Flush once, and again whenever an ignored job has ended after all.
        if claimed_count != self._claimed_count_at_flush:
            self._flush_events = [fetcher.completer.flush() for fetcher in self._fetchers]
            self._claimed_count_at_flush = claimed_count
        return all(flushed.wait(FLUSH_POLL_SECONDS) for flushed in self._flush_events)

    def close(self) -> None:
        """Tear down the tasks' resources, and end the threads."""
        for runner in self.dispatcher.runners:
            runner.close(0 if runner.held_job_count else RUNNER_CLOSE_TIMEOUT_SECONDS)
        try:
            self.worker_context.resources.exit_stack.close()
        except Exception:
            logger.exception("A resource's teardown failed in worker %s.", self.info.id)
        for fetcher in self._fetchers:
            fetcher.completer.request_stop()
            fetcher.completer.join(JOIN_TIMEOUT_SECONDS)
        self.rule_cache.join(JOIN_TIMEOUT_SECONDS)
        for loop in (self._callback_relay, *self._stream_writers.values()):
            loop.request_stop()
            if loop.ident:  # These threads start on demand.
                loop.join(JOIN_TIMEOUT_SECONDS)

    def _has_no_jobs(self) -> bool:
        if self.dispatcher.claimed_count:
            return False
        return not any(get_store_for_queue(queue).jobs.count_backlog(queue, 1) for queue in self.info.queues)

    def _wake_all_fetchers(self) -> None:
        for fetcher in self._fetchers:
            fetcher.wakeup_socket.notify()

    def _wake_fetchers_needing_capacity(self) -> None:
        for fetcher in self._fetchers:
            if fetcher.needs_capacity:
                fetcher.wakeup_socket.notify()


def _get_job_key(attempt: Attempt) -> JobKey:
    return attempt.claimed_row[ID_INDEX], attempt.claim.token
