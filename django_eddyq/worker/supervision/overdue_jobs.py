"""Tracks, in the supervisor, the jobs of one child that keep running after their timeout or cancellation.

The child first asks such a job to stop, and interrupts it after STOP_TIMEOUT. If it is still running after
ABANDON_TIMEOUT_SECONDS, it is abandoned: the child retires, and is killed once its other jobs have ended.
"""

from time import monotonic_ns

from django_eddyq.compat.gil import find_gil_holder
from django_eddyq.worker.base.slot_table import JobKey, SlotEntry, SlotTable
from django_eddyq.worker.execution.interruption import STOP_TIMEOUT
from django_eddyq.worker.maintenance.monitored_worker import UNRESPONSIVE_TIMEOUT_SECONDS

ABANDON_TIMEOUT_SECONDS = 2 * STOP_TIMEOUT


class OverdueJobTracker:
    def __init__(self, slot_table: SlotTable) -> None:
        self.cancel_times: dict[JobKey, float] = {}  # When the cancellation of each running job was sent to the child.
        self.abandoned_keys: set[JobKey] = set()  # Replaced, never mutated, since the heartbeat threads read it.
        self._slot_table = slot_table
        self._cancel_requests: set[JobKey] = set()

    def request_cancellation(self, key: JobKey) -> None:
        """Called by a maintenance thread."""
        self._cancel_requests.add(key)

    def pop_new_cancellations(self, running_jobs: list[SlotEntry], now: float) -> list[JobKey]:
        """Return the requested cancellations that the child has not been sent yet, and record them as sent `now`."""
        running_keys = {job.key for job in running_jobs}
        self.cancel_times = {key: sent_at for key, sent_at in self.cancel_times.items() if key in running_keys}
        new_keys = []
        while self._cancel_requests:
            key = self._cancel_requests.pop()
            if key not in self.cancel_times:
                self.cancel_times[key] = now
                new_keys.append(key)
        return new_keys

    def find_jobs_to_abandon(self, running_jobs: list[SlotEntry], now: float) -> set[JobKey]:
        """Return the jobs whose timeout or cancellation was more than ABANDON_TIMEOUT_SECONDS ago."""
        cutoff_ns = monotonic_ns() - ABANDON_TIMEOUT_SECONDS * 1e9
        keys = {job.key for job in running_jobs if 0 < job.deadline_ns < cutoff_ns}
        keys |= {key for key, sent_at in self.cancel_times.items() if now > sent_at + ABANDON_TIMEOUT_SECONDS}
        if keys:
            # Read again to rule out a torn read: a slot that was being written may have combined two jobs.
            keys &= self._slot_table.get_running_keys()
        return keys

    def is_blocked_by_abandoned_job(self, pid: int, running_jobs: list[SlotEntry], grace: float) -> bool:
        """Return whether the unresponsive process `pid` must be killed, because an abandoned job may hold its GIL.

        If healthy jobs would die with it, wait `grace` seconds first, and spare it if one of those holds the GIL.
        """
        healthy_threads = {job.native_thread_id for job in running_jobs if job.key not in self.abandoned_keys}
        if not healthy_threads:
            return True
        if self._slot_table.get_seconds_since_tick() < UNRESPONSIVE_TIMEOUT_SECONDS + grace:
            return False
        # Async jobs share one thread, which may therefore be in both sets.
        abandoned_threads = {job.native_thread_id for job in running_jobs if job.key in self.abandoned_keys}
        return find_gil_holder(pid) not in healthy_threads - abandoned_threads
