"""The only fetcher of an isolated process. It dispatches one group of suspects, which another process has claimed."""

from collections.abc import Callable

from django_eddyq.domain.claims import ClaimRequest
from django_eddyq.stores.registry import get_store
from django_eddyq.worker.execution.claim import Claim
from django_eddyq.worker.fetching.base_fetcher import BaseFetcher, WorkerComponents
from django_eddyq.worker.fetching.crash_isolation import SuspectGroup

POLL_INTERVAL_SECONDS = 0.05


class IsolatedFetcher(BaseFetcher):
    def __init__(self, worker: WorkerComponents, group: SuspectGroup, on_finished: Callable[[], None]) -> None:
        """`on_finished` is called on this thread once the jobs of `group` have ended, and must stop the thread."""
        super().__init__(worker, get_store(group.store_name), [group.queue])
        self._group = group
        self._on_finished = on_finished

    def run_iteration(self) -> None:
        if not self.is_registered:
            self._dispatch_group()
            self.is_registered = True  # It shares the lease of the worker that claimed the group.
        elif not self._worker.dispatcher.claimed_count:
            self._on_finished()
        self.wakeup_socket.wait(POLL_INTERVAL_SECONDS)

    def _dispatch_group(self) -> None:
        worker, group = self._worker, self._group
        epoch, start_deadline_ns = self._get_start_conditions()
        with self.store.translate_store_errors():
            # A job may have been rescued or cancelled while this process was starting.
            jobs = [job for job in self.store.jobs.get(group.job_ids) if job.claim == group.claim_token]
            store_time = self.store.get_time()
        self.record_success()
        request = ClaimRequest(group.queue, len(jobs), worker.info.id, group.claim_token)
        claim = Claim(self.store, request, store_time, worker.context, self.completer.submit_capped_result)
        claim.epoch, claim.start_deadline_ns = epoch, start_deadline_ns
        # The supervisor releases the skipped jobs when this process exits, which completes their cancellation.
        if rows := [job for job in jobs if not job.cancel_requested]:
            worker.dispatcher.dispatch_jobs(rows, claim)
