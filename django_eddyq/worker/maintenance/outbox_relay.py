"""The thread that keeps one Redis store consistent with its outbox in the database.

It pushes the entries that a crash or an outage left unpushed, retains pushed entries until their jobs have finished,
and pushes the retained entries again after Redis has lost data. `stores/outbox/` implements each of these operations.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from time import monotonic
from uuid import uuid4

from django_eddyq.conf.passwords import format_masked_error
from django_eddyq.conf.stores import DATABASE_STORE_NAME
from django_eddyq.domain.errors import StoreUnavailable
from django_eddyq.models import OutboxCheckpoint
from django_eddyq.stores.outbox.client import OutboxClient
from django_eddyq.stores.outbox.recovery import restore_next_page
from django_eddyq.stores.outbox.tables import PAGE_SIZE, read_id_page
from django_eddyq.stores.redis.errors import StoreFull
from django_eddyq.stores.registry import get_store
from django_eddyq.worker.base.diagnostics.logger import logger
from django_eddyq.worker.base.store_loop import OutageCallback, StoreLoop
from django_eddyq.worker.maintenance.heartbeats import get_heartbeat_interval
from django_eddyq.worker.maintenance.lost_callbacks import release_lost_callbacks
from django_eddyq.worker.maintenance.monitored_worker import WorkerProvider
from django_eddyq.worker.maintenance.stale_claims import StaleClaimMonitor

# All in seconds.
IDLE_INTERVAL = 2.0
ACTIVE_INTERVAL = 0.5  # While entries change. A job that finishes this shortly before a data loss runs again.
SCAN_INTERVAL = 5.0  # Between two scans of all retained entries.
OWNERSHIP_RENEWAL_INTERVAL = 1.0  # Of the database's ownership of the Redis namespace.
RELAYED_ID_PRUNE_INTERVAL = 60.0
ITERATION_TIMEOUT = 30
CLEANUP_TIMEOUT = 1


def get_report_timeout() -> float:
    """Return the seconds that workers get, after a data loss, to renew their leases and report their running jobs."""
    return get_heartbeat_interval() + IDLE_INTERVAL + 1


class OutboxRelay(StoreLoop):
    """Its `store` is the database. Each Redis store has its own relay, so that an unresponsive one delays no other."""

    def __init__(self, outbox: OutboxClient, report_outage: OutageCallback, get_workers: WorkerProvider) -> None:
        super().__init__(f"relay-{outbox.store.name}", get_store(DATABASE_STORE_NAME), report_outage)
        self._outbox = outbox
        self._retention = outbox.retention
        self._get_workers = get_workers
        self._stale_claims = StaleClaimMonitor(outbox.store, get_workers)
        self._relay_id = uuid4().hex
        # As last seen. The first changes with a restart or a failover of Redis, and the second with a data loss.
        self._server_token = ""
        self._lost_at: int | None = None
        self._report_deadline: float | None = None  # During a recovery, when all workers have reported their jobs.
        self._has_checked_callbacks = False
        self._scan_cursor = ""
        self._next_scan_at = 0.0
        self._next_prune_at = 0.0
        self._next_renewal_at = 0.0
        self._active_until = 0.0

    def run_iteration(self) -> None:
        with self.store.translate_store_errors(timeout=ITERATION_TIMEOUT):
            try:
                delay = self._synchronize_store()
            except StoreUnavailable as error:
                # From Redis: a database error becomes StoreUnavailable only on leaving `translate_store_errors`.
                self._report_outage(self._outbox.store.name, self.name, format_masked_error(error))
                self.reset_state()
                delay = ACTIVE_INTERVAL
            else:
                self._report_outage(self._outbox.store.name, self.name, None)
        self.record_success()
        self.stop_event.wait(delay)

    def reset_state(self) -> None:
        self._report_deadline = None
        self._stale_claims.extend_deadline()

    def run_cleanup(self) -> None:
        # If this is the last relay, the jobs that have just finished would otherwise run again after a data loss.
        with suppress(StoreUnavailable), self.store.translate_store_errors(timeout=CLEANUP_TIMEOUT):
            verified = self._retention.recovery.verify_checkpoint(self._retention.get_checkpoint().sequence)
            recent_ids = self._outbox.entries.order_by("-pk").values_list("pk", flat=True)[:PAGE_SIZE]
            self._retention.synchronize_entries([*verified.changed_ids, *recent_ids])

    def _synchronize_store(self) -> float:
        """Check for a data loss, and do a bounded amount of work. Return the seconds until the next iteration."""
        if monotonic() >= self._next_renewal_at:
            self._outbox.store.connection.renew_ownership()  # type: ignore[attr-defined]
            self._next_renewal_at = monotonic() + OWNERSHIP_RENEWAL_INTERVAL
        checkpoint = self._retention.get_checkpoint()
        verified = self._retention.recovery.verify_checkpoint(checkpoint.sequence)
        if verified.has_lost_data:
            self._retention.begin_recovery(checkpoint)
            return 0
        if (verified.server_token, checkpoint.lost_at) != (self._server_token, self._lost_at):
            if self._server_token:  # It is empty in the first iteration.
                self._stale_claims.collect_candidates()
            self._server_token, self._lost_at = verified.server_token, checkpoint.lost_at
            self._report_deadline = None
            self._has_checked_callbacks = False
        if checkpoint.is_recovering:
            return self._continue_recovery(checkpoint)
        self._stale_claims.release_stale_claims()
        return self._maintain_entries(verified.changed_ids)

    @contextmanager
    def _try_relay_lock(self) -> Iterator[bool]:
        """Yield whether this relay has acquired the lock that keeps several relays from processing the same entries.

        After an exception the lock is left to expire, since Redis may be unavailable.
        """
        is_acquired = self._retention.recovery.acquire_relay_lock(self._relay_id)
        yield is_acquired
        if is_acquired:
            self._retention.recovery.release_relay_lock(self._relay_id)

    def _continue_recovery(self, checkpoint: OutboxCheckpoint) -> float:
        """Restore entries while claims are suspended. Return the seconds until the next iteration."""
        recovery = self._retention.recovery
        recovery.extend_claim_suspension()
        self._retention.advance_checkpoint()  # So that another data loss restarts the recovery.
        for worker in self._get_workers():
            recovery.report_running_jobs(worker.info.id, [job.key for job in worker.slot_table.get_running_jobs()])
        self._report_deadline = self._report_deadline or monotonic() + get_report_timeout()
        with self._try_relay_lock() as is_acquired:
            if not is_acquired:
                return ACTIVE_INTERVAL
            has_more = self._restore_entries()
        if has_more:
            return 0
        remaining_seconds = self._report_deadline - monotonic()
        if remaining_seconds > 0:
            return min(remaining_seconds, ACTIVE_INTERVAL)
        self._finish_recovery(checkpoint)
        return 0

    def _restore_entries(self) -> bool:
        """Restore entries for up to ACTIVE_INTERVAL seconds, and return whether more may remain."""
        deadline = monotonic() + ACTIVE_INTERVAL
        try:
            while restore_next_page(self._outbox):
                if monotonic() >= deadline:
                    return True
        except StoreFull:
            # Only workers can free memory for the remaining jobs, so let them claim until the next iteration.
            self._retention.recovery.restore_claims()
            self._retention.recovery.end()
            raise
        return False

    def _finish_recovery(self, checkpoint: OutboxCheckpoint) -> None:
        """Restore the claims of the reported jobs, and resume claiming unless Redis has lost data again."""
        recovery = self._retention.recovery
        self._report_deadline = None
        recovery.restore_claims()
        release_lost_callbacks(self._outbox)
        if recovery.has_lost_data(self._retention.get_checkpoint().sequence):
            return
        # No row matches if another relay has detected a later loss.
        if self._retention.checkpoints.filter(lost_at=checkpoint.lost_at).update(is_recovering=False):
            recovery.end()
            logger.warning("The Redis store %r has been restored from the outbox.", self._outbox.store.name)

    def _maintain_entries(self, changed_ids: Sequence[str]) -> float:
        """Process the overdue entries, and those of `changed_ids`. Return the seconds until the next iteration."""
        outbox, retention = self._outbox, self._retention
        overdue_entries = outbox.find_overdue_entries()
        changed_count = 0
        if overdue_entries or changed_ids:
            with self._try_relay_lock() as is_acquired:
                if not is_acquired:
                    return ACTIVE_INTERVAL
                changed_count += retention.synchronize_entries(changed_ids)
                changed_count += outbox.relay_entries(overdue_entries)
        if monotonic() >= self._next_scan_at:
            changed_count += self._scan_entries()
            if not self._has_checked_callbacks:
                self._has_checked_callbacks = release_lost_callbacks(outbox)
        if monotonic() >= self._next_prune_at and not outbox.prune_relayed_ids():
            self._next_prune_at = monotonic() + RELAYED_ID_PRUNE_INTERVAL
        if changed_count:
            self._active_until = monotonic() + SCAN_INTERVAL
        has_more_overdue = changed_count and len(overdue_entries) == PAGE_SIZE
        has_more_changes = max(changed_count, len(changed_ids)) >= PAGE_SIZE
        has_more_to_prune = monotonic() >= self._next_prune_at
        if has_more_overdue or has_more_changes or has_more_to_prune:
            return 0
        return ACTIVE_INTERVAL if monotonic() < self._active_until else IDLE_INTERVAL

    def _scan_entries(self) -> int:
        """Check the next page of retained entries, and return how many changed.

        This finds what Redis does not record as a change: expired tombstones, ended batches, and jobs that a worker of
        release 1 has finished.
        """
        ids = read_id_page(self._retention.entries, self._scan_cursor)
        changed_count = self._retention.synchronize_entries(ids)
        if not ids:
            self._retention.advance_checkpoint()  # So that the loss of jobs that have no entries is detected too.
        is_last_page = len(ids) < PAGE_SIZE
        self._scan_cursor = "" if is_last_page else ids[-1]
        self._next_scan_at = monotonic() + (SCAN_INTERVAL if is_last_page else 0)
        return changed_count
