"""Releases or cancels waiting jobs when their parents have ended. It runs in workers.

A dependency (an edge) starts as a dirty row, so the child's transaction holds no lock on its parent. After the commit
the resolver either finds the parent finished, or marks it as watched. A watched parent that finishes appears in an
index, from which the resolver makes its edges dirty again. Every locked row is left for a later call.

The queries filter on one indexed column and do the rest in Python: with stale statistics on `met` or `state`, the
planner would read every waiting child in each call.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from django.db.models import OuterRef, Subquery

from django_eddyq.domain.batches import BatchRecord, Parent, build_cancellation_history
from django_eddyq.domain.jobs import State
from django_eddyq.models import Batch, Dependency, Job, Leader
from django_eddyq.stores.batching import BATCH_SIZE, split_into_batches
from django_eddyq.stores.database.batch_counts import BatchCounter
from django_eddyq.stores.database.dialect import Dialect
from django_eddyq.stores.database.job_updates import cancel_unstarted_jobs, release_locked_jobs
from django_eddyq.stores.database.locking import LockedJob, RowLocker
from django_eddyq.stores.database.records import parse_primary_keys
from django_eddyq.stores.notifications import Notifier

MUTEX_ROLE = "resolve"  # The Leader row that a resolver locks.


class ParentStatus(NamedTuple):
    state: str | None
    finished_at: int | None


class DependencyResolver:
    def __init__(self, db: Dialect, locker: RowLocker, notifier: Notifier, batch_counter: BatchCounter) -> None:
        self._db = db
        self._locker = locker
        self._notifier = notifier
        self._batch_counter = batch_counter
        # For each scan, how many leading rows to skip, because they filled a page and could not be handled.
        self._scan_offsets = Counter[str]()

    def resolve_dependencies(self) -> int:
        """Handle one page each of finished jobs, finished batches and dirty edges. Return the number of rows."""
        leaders = self._db.get_queryset(Leader)
        # Read first: on MySQL even an ignored insert waits for the transaction that has locked the row.
        if not leaders.filter(role=MUTEX_ROLE).exists():
            leaders.bulk_create([Leader(role=MUTEX_ROLE, holder="", until=0)], ignore_conflicts=True)
        finished_count = self._run_exclusively(lambda: self._handle_finished(Job) + self._handle_finished(Batch))
        return finished_count + self._run_exclusively(self._handle_dirty_edges)

    def _run_exclusively(self, operation: Callable[[], int]) -> int:
        """Return the result of `operation`, or 0 without calling it if another resolver is running."""
        with self._db.begin_indexed_transaction():
            # Two resolvers that each met one of a child's last two dependencies would both leave it waiting.
            return operation() if self._locker.lock_available_rows(Leader, [MUTEX_ROLE]) else 0

    def _lock_page(self, scan_name: str, rows: Any) -> list[Any]:
        offset = self._scan_offsets[scan_name]
        return list(rows.select_for_update(skip_locked=True)[offset : offset + BATCH_SIZE])

    def _advance_scan(self, scan_name: str, page_size: int, handled_count: int) -> None:
        if page_size == BATCH_SIZE:
            self._scan_offsets[scan_name] += page_size - handled_count
        else:
            self._scan_offsets[scan_name] = 0

    def _handle_finished(self, model: Any) -> int:
        """For watched jobs or batches that have finished: mark their children's edges dirty, and delete their own."""
        rows = self._db.get_queryset(model)
        finished = rows.filter(watched=True, finished_at__isnull=False)
        keys = self._lock_page(model.__name__, finished.values_list("pk", flat=True))
        edges = self._db.get_queryset(Dependency)
        child_edges = edges.filter(parent__in=[str(key) for key in keys]).values_list("pk", "parent", "met", "dirty")
        # Both map an edge's primary key to the finished job or batch.
        to_mark = {edge: parent for edge, parent, met, dirty in child_edges if not (met or dirty)}
        to_delete = dict(edges.filter(child__in=keys if model is Job else []).values_list("pk", "child"))
        locked_edges = set(self._locker.lock_available_rows(Dependency, to_mark | to_delete))
        for part in split_into_batches(sorted(locked_edges & to_mark.keys())):
            edges.filter(pk__in=part).update(dirty=True)
        self._db.delete_rows(Dependency, locked_edges & to_delete.keys())
        busy_ids = {str(key) for edge, key in (*to_mark.items(), *to_delete.items()) if edge not in locked_edges}
        handled_count = rows.filter(pk__in=[key for key in keys if str(key) not in busy_ids]).update(watched=False)
        self._advance_scan(model.__name__, len(keys), handled_count)
        return handled_count

    def _handle_dirty_edges(self) -> int:
        page = self._lock_page("dirty", self._db.get_queryset(Dependency).filter(dirty=True).order_by("pk"))
        children, busy_children = self._locker.lock_available_jobs({str(edge.child) for edge in page})
        edges = [edge for edge in page if str(edge.child) not in busy_children]
        job_keys = parse_primary_keys(edge.parent for edge in edges if not edge.is_batch)
        jobs, busy_jobs = self._watch_parents(Job, job_keys)
        batches, busy_batches = self._watch_parents(Batch, [edge.parent for edge in edges if edge.is_batch])
        edges = [edge for edge in edges if edge.parent not in busy_jobs and edge.parent not in busy_batches]
        waiting_children = {job.pk: job for job in children.values() if job.state == State.WAITING}
        self._evaluate_edges(edges, waiting_children, jobs | batches)
        self._advance_scan("dirty", len(page), len(edges))
        return len(edges)

    def _watch_parents(self, model: Any, keys: Sequence[Any]) -> tuple[dict[str, ParentStatus], set[str]]:
        """Mark the unfinished parents as watched. Return the statuses by id, and the ids left for a later call."""
        rows = self._db.get_queryset(model)
        parents = rows.filter(pk__in=set(keys))
        locked = parents.select_for_update(skip_locked=True)
        if model is Job:
            statuses = {key: ParentStatus(*rest) for key, *rest in locked.values_list("pk", "state", "finished_at")}
        else:
            batches = map(BatchRecord._make, locked.values_list(*BatchRecord._fields))
            statuses = {batch.id: ParentStatus(batch.final_state, batch.finished_at) for batch in batches}
        running_keys = [key for key, status in statuses.items() if status.state == State.RUNNING]
        if running_keys and self._db.tasks_use_snapshots():
            # An atomic task could not complete if its job's row changed after its snapshot, so these are polled.
            unwatched = self._db.job_rows.filter(pk__in=running_keys).exclude(watched=True)
            for key in unwatched.values_list("pk", flat=True):
                del statuses[key]
        unfinished_keys = [key for key, status in statuses.items() if status.finished_at is None]
        rows.filter(pk__in=unfinished_keys).exclude(watched=True).update(watched=True)
        busy_ids = {str(key) for key in parents.values_list("pk", flat=True) if key not in statuses}
        return {str(key): status for key, status in statuses.items()}, busy_ids

    def _evaluate_edges(
        self, edges: Sequence[Dependency], waiting_children: dict[int, LockedJob], parents: Mapping[str, ParentStatus]
    ) -> None:
        """Mark `edges` as clean, and as met where the parent has succeeded. Then cancel or release their children."""
        met_edges = []
        cancelled_by_reason = defaultdict(list)
        for edge in edges:
            status = parents.get(edge.parent)
            child = waiting_children.get(edge.child)
            cancellation_reason = Parent(edge.parent, edge.is_batch, edge.trusted).evaluate_dependency(
                status and status.state,
                exists=status is not None,
                finished_at=status and status.finished_at,
                retried_at=child.run_at if child and child.forgiven is not None else None,
            )
            if cancellation_reason == "":  # None means that the child still has to wait.
                met_edges.append(edge)
            elif cancellation_reason and child:
                cancelled_by_reason[cancellation_reason].append(waiting_children.pop(child.pk))
        rows = self._db.get_queryset(Dependency)
        rows.filter(pk__in=[edge.pk for edge in edges]).update(dirty=False)
        rows.filter(pk__in=[edge.pk for edge in met_edges]).update(met=True)
        self._cancel_children(cancelled_by_reason)
        self._release_children(met_edges, waiting_children)

    def _cancel_children(self, children_by_reason: Mapping[str, list[LockedJob]]) -> None:
        all_children = [child for children in children_by_reason.values() for child in children]
        with self._batch_counter.count_without_waiting(all_children):
            for reason, children in children_by_reason.items():
                rows = self._db.job_rows.filter(pk__in=[child.pk for child in children])
                cancel_unstarted_jobs(self._db, rows, history=build_cancellation_history(reason, self._db.get_time()))

    def _release_children(self, met_edges: Sequence[Dependency], waiting_children: dict[int, LockedJob]) -> None:
        """Release the children of `met_edges` that have no unmet dependency left."""
        # A scalar subquery is one index probe for each child. NOT EXISTS may be planned as a join with all of them.
        unmet_edges = self._db.get_queryset(Dependency).filter(child=OuterRef("pk"), met=False)
        candidates = self._db.job_rows.filter(pk__in={edge.child for edge in met_edges} & waiting_children.keys())
        rows = candidates.values_list("pk", Subquery(unmet_edges.values("child")[:1]))
        release_locked_jobs(self._db, self._notifier, [waiting_children[key] for key, unmet in rows if unmet is None])
