"""Claims and completes jobs without running them, so that a test decides their order."""

from django_eddyq import control
from django_eddyq.domain.claims import GROUP_INDEX, ID_INDEX, StateTransition
from django_eddyq.domain.jobs import JobAttributes, State
from django_eddyq.domain.values import MICROS_PER_SECOND
from django_eddyq.stores.registry import get_store_for_queue
from django_eddyq.stores.rules import get_rules_version
from django_eddyq.testing.clock import adjustable_clock
from django_eddyq.worker.fetching.claim_requests import create_claim_request


class ManualWorker:
    def __init__(self, monkeypatch):
        self.running_jobs = {}
        self.groups_by_job_id = {}
        self.last_claim_result = None
        self._monkeypatch = monkeypatch
        self._version = None

    @property
    def store(self):
        return get_store_for_queue("default")

    def enqueue_jobs(self, groups, count=1, queue="default", **attributes):
        """Enqueue ``count`` jobs for one group, or for each of a list."""
        names = [groups] if isinstance(groups, str) else groups
        jobs = [
            (JobAttributes(queue, "app.task", group=name, **attributes), "[]") for name in names for _ in range(count)
        ]
        return list(self.store.jobs.enqueue(jobs).ids)

    def advance_clock(self, seconds):
        self._monkeypatch.setattr(
            adjustable_clock, "offset", adjustable_clock.offset + int(seconds * MICROS_PER_SECOND)
        )
        self.store.claims.promote_due_jobs(["default", "other"])

    def claim_jobs(self, limit=1000, queue="default", startable=1000):
        """Make one claim, and return the job ids."""
        if (version := get_rules_version()) != self._version:
            self._version = version
            self.store.claims.recheck_blocked_groups(["default", "other"])
        request = create_claim_request(queue, limit, "worker", control.rules(), startable)
        self.last_claim_result = self.store.claims.claim_jobs(request)
        self.running_jobs.update({row[ID_INDEX]: request for row in self.last_claim_result.rows})
        self.groups_by_job_id.update({row[ID_INDEX]: row[GROUP_INDEX] for row in self.last_claim_result.rows})
        return [row[ID_INDEX] for row in self.last_claim_result.rows]

    def start_jobs(self, limit=10_000, queue="default"):
        """Claim until ``limit`` jobs have started or the store has no more. Returns the ids."""
        started = []
        for _ in range(200):
            started += self.claim_jobs(min(limit - len(started), 1000), queue)
            if len(started) == limit or not self.last_claim_result.has_more:
                return started
        raise AssertionError("The store still reports has_more after 200 claims.")

    def start_jobs_and_get_groups(self, limit=10_000, queue="default"):
        return sorted(self.groups_by_job_id[job] for job in self.start_jobs(limit, queue))

    def complete_jobs(self, *jobs):
        """Complete these jobs, or all that are running."""
        now = self.store.get_time()
        successes = [
            (job, self.running_jobs.pop(job).token, now, now, "null") for job in jobs or list(self.running_jobs)
        ]
        assert not successes or self.store.claims.complete_jobs(successes) == len(successes)

    def apply_transition(self, job, state=State.SCHEDULED, after=0, **fields):
        request = self.running_jobs.pop(job)
        assert (
            self.store.claims.apply_transitions(
                [StateTransition(job, request.token, request.queue, state, after * MICROS_PER_SECOND, **fields)]
            )
            == 1
        )
