"""Ends batches and releases or cancels waiting jobs, in the same atomic operation that changed what they wait for."""

from collections.abc import Callable, Collection

from django_eddyq.domain.batches import Parent, build_cancellation_history
from django_eddyq.domain.jobs import JobRecord, State
from django_eddyq.stores.memory.dependency_graph import DependencyGraph
from django_eddyq.stores.memory.table import JobTable
from django_eddyq.stores.notifications import StoreEvent, WorkerNotification


def resolve_dependencies(
    table: JobTable,
    graph: DependencyGraph,
    get_time: Callable[[], int],
    notify_workers: Callable[[Collection[WorkerNotification]], None],
) -> None:
    """Apply the changes that `graph` has queued, and those that they cause in turn."""
    while graph.has_unresolved_changes:
        for commit in graph.end_completed_batches(get_time()):
            if commit.is_cross_store:
                graph.pending_callbacks[commit.batch] = commit.callback
                notify_workers([StoreEvent.JOB_SCHEDULED])
            else:
                table.release_waiting_jobs([commit.callback])
        while graph.dependencies_to_check:
            child_id, parent = graph.dependencies_to_check.popleft()
            if child_id in graph.unmet_parent_ids:
                _check_dependency(table, graph, table.records[child_id], parent, get_time())


def _check_dependency(table: JobTable, graph: DependencyGraph, child: JobRecord, parent: Parent, now: int) -> None:
    """Cancel `child` if `parent` did not succeed, and release it if `parent` is the last of its parents to succeed."""
    state, finished_at, exists = None, None, False
    if parent.is_batch:
        if batch := graph.get_batch(parent.id):
            state, finished_at, exists = batch.final_state, batch.finished_at, True
    elif jobs := table.get_jobs([parent.id]):
        state, finished_at, exists = jobs[0].state, jobs[0].finished_at, True
    retried_at = None if child.forgiven is None else child.run_at
    cancellation_reason = parent.evaluate_dependency(
        state, exists=exists, finished_at=finished_at, retried_at=retried_at
    )
    if cancellation_reason is None:
        return  # The child still waits for this parent.
    if cancellation_reason:
        history = build_cancellation_history(cancellation_reason, now)
        table.update(child, state=State.CANCELLED, finished_at=now, history=history)
        return
    unmet_parent_ids = graph.unmet_parent_ids[child.id]
    unmet_parent_ids.discard(parent.id)
    if not unmet_parent_ids:
        del graph.unmet_parent_ids[child.id]
        table.release_waiting_jobs([child.id])
