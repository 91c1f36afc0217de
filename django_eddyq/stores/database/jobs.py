"""Enqueues, reads, cancels, retries and deletes jobs. These calls may run in an application's transaction."""

from collections import Counter
from collections.abc import Collection, Sequence

from django.db import IntegrityError, transaction
from django.db.models import Case, F, Q, QuerySet, Value, When

from django_eddyq.domain.batches import get_stored_parents, parse_parents
from django_eddyq.domain.jobs import NOT_STARTED_STATES, EnqueueResult, JobFilter, JobRecord, NewJob, State
from django_eddyq.domain.streams import JobStatus
from django_eddyq.models import Addition, Job, Parking
from django_eddyq.stores.batching import split_jobs_by_size
from django_eddyq.stores.database.batch_counts import BatchCounter
from django_eddyq.stores.database.dependency_links import link_children, relink_retried_jobs, unlink_deleted_jobs
from django_eddyq.stores.database.dialect import Dialect
from django_eddyq.stores.database.inserter import JobInserter
from django_eddyq.stores.database.job_updates import cancel_unstarted_jobs
from django_eddyq.stores.database.records import IS_GROUPED, build_job_condition, parse_primary_keys, read_job_records
from django_eddyq.stores.database.streams import delete_streams
from django_eddyq.stores.database.unique_keys import KeyedEnqueuer
from django_eddyq.stores.interfaces import JobOperations
from django_eddyq.stores.notifications import Notifier, StoreEvent


class DatabaseJobs(JobOperations):
    def __init__(self, db: Dialect, notifier: Notifier, inserter: JobInserter, batch_counter: BatchCounter) -> None:
        self._db = db
        self._notifier = notifier
        self._inserter = inserter
        self._batch_counter = batch_counter
        self._keyed_enqueuer = KeyedEnqueuer(db, inserter, notifier)

    # Enqueuing

    def enqueue(self, jobs: Sequence[NewJob]) -> EnqueueResult:
        if not [attributes for attributes, _ in jobs if attributes.key or attributes.batch or attributes.after]:
            return self._insert_unkeyed(jobs)
        if not any(attributes.batch or attributes.after for attributes, _ in jobs):
            return self._insert_keyed(jobs)
        has_keys = any(attributes.key for attributes, _ in jobs)
        with self._db.begin_write_transaction() if has_keys else self._db.begin_task_transaction():
            result = self._insert_keyed(jobs) if has_keys else self._insert_unkeyed(jobs)
            self._link_batches_and_parents(jobs, result)
        return result

    def _insert_unkeyed(self, jobs: Sequence[NewJob]) -> EnqueueResult:
        parts = split_jobs_by_size(jobs)
        if len(parts) == 1:
            return self._inserter.insert_jobs(jobs)
        with transaction.atomic(using=self._db.alias):
            results = [self._inserter.insert_jobs(part) for part in parts]
        return EnqueueResult([job_id for result in results for job_id in result.ids], results[0].now)

    def _insert_keyed(self, jobs: Sequence[NewJob]) -> EnqueueResult:
        with self._inserter.begin_keyed_enqueue(jobs):
            return self._keyed_enqueuer.enqueue(jobs)

    def _link_batches_and_parents(self, jobs: Sequence[NewJob], result: EnqueueResult) -> None:
        """Add the `jobs` that were inserted to their batches' totals, and make them wait for their parents."""
        inserted = [(job[0], result.ids[index]) for index, job in enumerate(jobs) if index not in result.duplicates]
        member_counts = Counter(attributes.batch for attributes, _ in inserted if attributes.batch)
        size_deltas = [Addition(batch=batch, jobs=count) for batch, count in member_counts.items()]
        self._db.get_queryset(Addition).bulk_create(size_deltas)
        parents_by_child = {}
        for attributes, job_id in inserted:
            if parents := parse_parents(attributes.after):
                parents_by_child[int(job_id)] = parents
        link_children(self._db, parents_by_child)

    # Reading

    def get(self, ids: Sequence[str]) -> list[JobRecord]:
        return read_job_records(self._db.job_rows.filter(pk__in=parse_primary_keys(ids)))

    def get_statuses(self, ids: Sequence[str]) -> dict[str, JobStatus]:
        # Raw SQL, since this is on the latency path of result() and the ORM would take longer than the query.
        keys = ", ".join(map(str, parse_primary_keys(ids)))
        if not keys:
            return {}
        rows = self._db.fetch_rows(f"SELECT id, state, claim FROM eddyq_job WHERE id IN ({keys})", None)
        return {str(key): JobStatus(str(key), state, claim) for key, state, claim in rows}

    def find(self, where: JobFilter, limit: int, before: str | None = None) -> list[JobRecord]:
        jobs = self._db.job_rows.filter(build_job_condition(where)).order_by("-pk")
        if before:
            jobs = jobs.filter(pk__lt=before)
        return read_job_records(jobs[:limit])

    def count_backlog(self, queue: str, limit: int) -> int:
        # One query for each state, because each has its own index.
        jobs = self._db.job_rows.filter(queue=queue).values("queue")
        return sum(jobs.filter(state=state)[:limit].count() for state in (State.READY, State.SCHEDULED))

    def get_unique_key_owners(self, keys: Sequence[str]) -> dict[str, JobRecord]:
        return self._inserter.get_unique_key_owners(keys)

    # Cancelling, retrying and deleting

    def cancel(self, ids: Sequence[str]) -> int:
        with self._batch_counter.begin_counted_transaction(ids):
            # Locked first, so that no job changes its state between the two updates.
            jobs = self._lock_for_change(ids)
            cancelled_count = cancel_unstarted_jobs(self._db, jobs.filter(state__in=NOT_STARTED_STATES))
            return cancelled_count + jobs.filter(state=State.RUNNING).update(cancel_requested=True)

    def retry(self, ids: Sequence[str]) -> int:
        with self._batch_counter.begin_counted_transaction(ids):
            jobs = self._lock_for_change(ids).filter(state__in=[State.FAILED, State.CANCELLED, State.SCHEDULED])
            keyed_jobs = jobs.filter(key__isnull=False, finished_at__isnull=False).order_by("-key", "pk")
            conflicting = [pk for pk in keyed_jobs.values_list("pk", flat=True) if not self._reacquire_unique_key(pk)]
            jobs = jobs.exclude(pk__in=conflicting)
            self._notifier.notify_workers({StoreEvent.JOB_SCHEDULED, *jobs.values_list("queue", flat=True)})
            keys = list(jobs.values_list("pk", flat=True))
            # The parents of a job that has started have all succeeded, so only the other jobs wait again.
            unstarted = jobs.filter(state=State.CANCELLED, started_at=None, attempts=0)
            parents_by_child = {}
            for key, options in unstarted.values_list("pk", "options"):
                if parents := get_stored_parents(options):
                    parents_by_child[key] = parents
            self._reset_for_retry(jobs)
            relink_retried_jobs(self._db, keys, parents_by_child)
            return len(keys)

    def _reset_for_retry(self, jobs: QuerySet[Job]) -> None:
        jobs.update(
            # Before `state`, because on MySQL an assignment sees the values assigned before it.
            forgiven=Case(When(state=State.SCHEDULED, then="forgiven"), default="attempts"),
            # Cleared for a finished grouped job. An ordered group would otherwise treat it as its started job.
            started_at=Case(When(Q(state=State.SCHEDULED) | Q(group=""), then="started_at")),
            state=Case(When(debounce=True, then=Value("scheduled")), default=Value("ready")),
            run_at=self._db.get_time(),
            losses=0,
            finished_at=None,
            prune_at=None,
            cancel_requested=False,
            exposed=IS_GROUPED,
        )

    def _reacquire_unique_key(self, pk: int) -> bool:
        """Make the finished job `pk` the owner of its key again. Return False if another job owns the key."""
        try:
            with transaction.atomic(using=self._db.alias):
                return bool(self._db.job_rows.filter(pk=pk).update(unique_key=F("key")))
        except IntegrityError:
            return False

    def delete(self, ids: Sequence[str], states: Collection[str] = tuple(State)) -> int:
        with self._batch_counter.begin_counted_transaction(ids):
            jobs = self._lock_for_change(ids).filter(state__in=set(states) - {State.RUNNING})
            keys = list(jobs.values_list("pk", flat=True))
            self._db.write_after_commit(lambda: delete_streams(self._db, keys))
            unlink_deleted_jobs(self._db, keys)
            return self._db.delete_rows(Job, keys)

    def _lock_for_change(self, ids: Sequence[str]) -> QuerySet[Job]:
        """Lock the jobs `ids`, waiting if necessary, and return them. What waits for them is woken after the commit."""
        jobs = self._db.job_rows.filter(pk__in=parse_primary_keys(ids))
        locked = jobs.select_for_update().order_by("pk").values_list("group", "state")
        # An ordered group may be parked until one of these jobs is due.
        if groups := {group for group, state in locked if group and state == State.SCHEDULED}:
            parked = self._db.get_queryset(Parking).filter(group__in=groups)
            self._db.write_after_commit(lambda: parked.update(wake_at=self._db.build_past_time_expression(0)))
        # These jobs may have dependents to resolve.
        self._notifier.notify_workers([StoreEvent.JOB_SCHEDULED])
        return jobs
