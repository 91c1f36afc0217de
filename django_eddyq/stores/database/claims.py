"""What a worker calls: polling, promoting due jobs, claiming, and storing the result of each attempt."""

from collections.abc import Callable, Collection, Sequence

from django.db.models import Exists, OuterRef

from django_eddyq.domain.claims import ClaimRequest, ClaimResult, JobSuccess, QueuePoll, RunningJob, StateTransition
from django_eddyq.domain.jobs import State
from django_eddyq.domain.limits import DUE_SOON_THRESHOLD_MICROS, UNLIMITED, Rules
from django_eddyq.domain.values import MICROS_PER_SECOND
from django_eddyq.models import DeferredOutcome, Parking, Worker
from django_eddyq.stores.batching import split_into_batches
from django_eddyq.stores.database.claim_planner import ClaimPlanner
from django_eddyq.stores.database.claimer import JobClaimer
from django_eddyq.stores.database.deferred_work import DeferredWork
from django_eddyq.stores.database.dialect import Dialect
from django_eddyq.stores.database.group_rotation import GroupRotation
from django_eddyq.stores.database.locking import RowLocker
from django_eddyq.stores.database.transitions import TransitionWriter
from django_eddyq.stores.interfaces import DEBOUNCE_RECHECK_MICROS, ClaimOperations
from django_eddyq.stores.notifications import Notifier

MAX_QUEUES_PER_POLL = 100


class DatabaseClaims(ClaimOperations):
    def __init__(
        self,
        db: Dialect,
        locker: RowLocker,
        notifier: Notifier,
        claimer: JobClaimer,
        transition_writer: TransitionWriter,
        deferred_work: DeferredWork,
    ) -> None:
        self._db = db
        self._locker = locker
        self._notifier = notifier
        self._claimer = claimer
        self._transition_writer = transition_writer
        self._deferred_work = deferred_work
        self._rotation = GroupRotation(claimer)
        self._queues_with_groups: set[str] = set()  # As of each queue's last planned claim.

    def poll_queues(self, queues: Sequence[str]) -> QueuePoll:
        rows = []
        for part in split_into_batches(queues, MAX_QUEUES_PER_POLL):
            params = {"queues": part, "due_soon_micros": DUE_SOON_THRESHOLD_MICROS}
            # Every idle worker polls, and the statement has only one possible plan.
            rows += self._db.run_query("poll_queues", params, force_indexes=False)
        ready_queues = [queue for queue, is_ready, _, _ in rows if is_ready]
        delays = [delay for _, _, delay, _ in rows if delay is not None]
        next_due_delay = min(delays) / MICROS_PER_SECOND if delays else None
        return QueuePoll(ready_queues, next_due_delay, any(has_callbacks for *_, has_callbacks in rows))

    def promote_due_jobs(self, queues: Sequence[str]) -> int:
        row_count = self._deferred_work.process_page()
        with self._db.begin_write_transaction():
            now = self._db.get_time()
            return row_count + sum(self._promote_queue(queue, now) for queue in queues)

    def _promote_queue(self, queue: str, now: int) -> int:
        jobs = self._db.job_rows
        due = jobs.filter(state=State.SCHEDULED, queue=queue, run_at__lte=now).order_by("run_at")
        keys = self._locker.lock_first_available(due)
        if not keys:
            return 0
        # A debounced job stays scheduled until its predecessor, the started job with the same key, has finished.
        predecessors = jobs.filter(key=OuterRef("key"), debounce=True, finished_at=None, unique_key=None)
        blocked = jobs.filter(Exists(predecessors), pk__in=keys, debounce=True, unique_key__isnull=False)
        blocked_keys = set(blocked.values_list("pk", flat=True))
        jobs.filter(pk__in=blocked_keys).update(run_at=now + DEBOUNCE_RECHECK_MICROS)
        return jobs.filter(pk__in=set(keys) - blocked_keys).update(state=State.READY)

    def claim_jobs(self, request: ClaimRequest) -> ClaimResult:
        is_unlimited_fifo = not request.lifo and request.rules.of_queue(request.queue) is UNLIMITED
        if is_unlimited_fifo and request.queue not in self._queues_with_groups:
            result = self._claimer.claim_ungrouped(request)
            if result is not None:
                return result
        return self._run_planner(request, ClaimPlanner.claim_jobs)

    def get_start_delay(self, queue: str, rules: Rules) -> float | None:
        request = ClaimRequest(queue, limit=1, worker="probe", token=1, rules=rules, startable=1)
        return self._run_planner(request, ClaimPlanner.get_start_delay)

    def _run_planner[T](self, request: ClaimRequest, operation: Callable[[ClaimPlanner], T]) -> T:
        planner = ClaimPlanner(self._db, self._claimer, self._rotation, request)
        with self._claimer.begin_planned_claim(request):
            result = operation(planner)
        if planner.has_groups:
            self._queues_with_groups.add(request.queue)
        else:
            self._queues_with_groups.discard(request.queue)
        return result

    def preview_tasks(self, request: ClaimRequest) -> set[str]:
        params = {"queue": request.queue, "limit": request.limit, "lifo": request.lifo}
        return {task for (task,) in self._db.run_query("preview_tasks", params)}

    def complete_jobs(self, successes: Sequence[JobSuccess]) -> int:
        return self._transition_writer.complete_jobs(successes)

    def apply_transitions(self, transitions: Sequence[StateTransition]) -> int:
        return self._transition_writer.apply_transitions(transitions)

    def list_running_jobs(
        self, *, claims: Collection[int] | None = None, queues: Sequence[str] | None = None, orphaned: bool = False
    ) -> list[RunningJob]:
        # The attempt of a job with a deferred transition has ended, so the job must be neither rescued nor released.
        deferred = self._db.get_queryset(DeferredOutcome).filter(job=OuterRef("pk"))
        jobs = self._db.job_rows.filter(~Exists(deferred), state=State.RUNNING)
        if claims is not None:
            jobs = jobs.filter(claim__in=claims)
        if queues is not None:
            jobs = jobs.filter(queue__in=queues)
        if orphaned:
            jobs = jobs.filter(~Exists(self._db.get_queryset(Worker).filter(pk=OuterRef("worker"))))
        return [RunningJob(str(row[0]), *row[1:]) for row in jobs.order_by("claim").values_list(*RunningJob._fields)]

    def recheck_blocked_groups(self, queues: Sequence[str]) -> None:
        parked = self._db.get_queryset(Parking)
        not_due = parked.filter(queue__in=queues, wake_at__gt=self._db.get_time())
        for keys in split_into_batches(list(not_due.values_list("pk", flat=True))):
            # With an earlier time, a claim that saw the group empty before it was parked could delete its row.
            parked.filter(pk__in=keys).update(wake_at=self._db.get_time())
