"""The supervisor's thread that ends `runworkers --burst` once no job is due or running."""

import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress

from django_eddyq.conf import get_config
from django_eddyq.conf.stores import DATABASE_STORE_NAME
from django_eddyq.domain.errors import StoreUnavailable
from django_eddyq.domain.limits import DUE_SOON_THRESHOLD_MICROS, Rules
from django_eddyq.domain.values import MICROS_PER_SECOND
from django_eddyq.stores.callbacks import release_pending_callbacks
from django_eddyq.stores.interfaces import Store
from django_eddyq.stores.registry import get_store, group_queues_by_store, is_configured_store, list_outbox_clients
from django_eddyq.stores.rules import get_rules_version, load_rules
from django_eddyq.worker.base.diagnostics.logger import logger
from django_eddyq.worker.base.slot_table import FINISHED_COUNT_INDEX
from django_eddyq.worker.base.store_loop import INTERNAL_ERROR_DELAY_SECONDS
from django_eddyq.worker.fetching.claim_requests import can_start_within
from django_eddyq.worker.maintenance.monitored_worker import WorkerProvider

POLL_INTERVAL_SECONDS = 0.05


class BurstMonitor(threading.Thread):
    def __init__(self, queues: Sequence[str], get_workers: WorkerProvider, on_empty: Callable[[], None]) -> None:
        super().__init__(name="eddyq-burst", daemon=True)
        self.stop_event = threading.Event()
        self._queues = queues
        self._queues_by_store = group_queues_by_store(queues)
        self._get_workers = get_workers
        self._on_empty = on_empty
        self._rules_versions: dict[Store, object] = {}  # The version with which each store was last checked.

    def run(self) -> None:
        with ExitStack() as stack:
            for store in self._queues_by_store:
                stack.enter_context(store.use_dedicated_connection())
            finished_counts = self._get_finished_counts()
            while not self.stop_event.wait(POLL_INTERVAL_SECONDS):
                try:
                    if self._is_burst_finished(finished_counts):
                        self._on_empty()
                        return
                except StoreUnavailable:
                    pass
                except Exception:
                    logger.exception("Internal error in %s. Starting it again.", self.name)
                    self.stop_event.wait(INTERNAL_ERROR_DELAY_SECONDS)
                finished_counts = self._get_finished_counts()

    def _is_burst_finished(self, previous_finished_counts: list[int]) -> bool:
        return (
            self._get_finished_counts() == previous_finished_counts
            # Twice, since one check is several queries, and misses a job that changes its state between them.
            and self._are_queues_empty()
            and self._are_queues_empty()
            # A job that has finished during the checks may have enqueued another.
            and self._get_finished_counts() == previous_finished_counts
        )

    def _get_finished_counts(self) -> list[int]:
        return [worker.slot_table.words[FINISHED_COUNT_INDEX] for worker in self._get_workers()]

    def _are_queues_empty(self) -> bool:
        with get_store(DATABASE_STORE_NAME).translate_store_errors():
            rules_version, rules = get_rules_version(), load_rules()
            if get_config().redis and self._release_pending_callbacks():
                return False
        for store, queues in self._queues_by_store.items():
            try:
                with store.translate_store_errors():
                    self._apply_rule_changes(store, queues, rules_version)
                    if self._has_work(store, queues, rules):
                        return False
            except StoreUnavailable:
                # Any other store can hold jobs of these queues only from before their STORE setting changed.
                if is_configured_store(store, queues):
                    raise
        return True

    def _release_pending_callbacks(self) -> bool:
        """Return whether a batch callback that waited in another store has been released."""
        for store in self._queues_by_store:
            with suppress(StoreUnavailable):
                if release_pending_callbacks(store):
                    return True
        return False

    def _apply_rule_changes(self, store: Store, queues: list[str], rules_version: object) -> None:
        # The jobs of a group that older rules blocked would not count as work until a worker had rechecked it.
        if self._rules_versions.get(store) != rules_version:
            store.claims.recheck_blocked_groups(queues)
            store.notifier.notify_workers(queues)
            self._rules_versions[store] = rules_version

    def _has_work(self, store: Store, queues: list[str], rules: Rules) -> bool:
        """Return whether a job of `queues` is due, is running, can start soon, or has yet to leave an outbox."""
        ready_queues, next_due_delay, _ = store.claims.poll_queues(queues)
        if next_due_delay is not None and next_due_delay <= 0:
            return True
        if store.claims.list_running_jobs(queues=queues):
            return True
        max_delay = DUE_SOON_THRESHOLD_MICROS / MICROS_PER_SECOND
        if any(can_start_within(store, queue, rules, max_delay) for queue in ready_queues):
            return True
        return store.name == DATABASE_STORE_NAME and self._has_unpushed_jobs()

    def _has_unpushed_jobs(self) -> bool:
        return any(
            outbox.has_pending_jobs()
            for outbox in list_outbox_clients()
            if outbox.is_durable and is_configured_store(outbox.store, self._queues)
        )
