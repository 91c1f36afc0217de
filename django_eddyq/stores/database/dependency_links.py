"""Creates and deletes Dependency rows, in the application's transaction. Workers evaluate them: see dependencies.py."""

from collections.abc import Collection, Mapping, Sequence

from django_eddyq.compat.django_db import delete_without_signals
from django_eddyq.domain.batches import Parent
from django_eddyq.domain.jobs import State
from django_eddyq.models import Dependency
from django_eddyq.stores.batching import BATCH_SIZE, split_into_batches
from django_eddyq.stores.database.dialect import Dialect
from django_eddyq.stores.database.records import parse_primary_keys


def link_children(db: Dialect, parents_by_child: Mapping[int, Sequence[Parent]]) -> None:
    """Make each child, given by primary key, wait for its parents."""
    edges = [
        Dependency(child=child, parent=parent.id, is_batch=parent.is_batch, trusted=parent.has_succeeded)
        for child, parents in parents_by_child.items()
        for parent in parents
    ]
    db.get_queryset(Dependency).bulk_create(edges, batch_size=BATCH_SIZE)
    for keys in split_into_batches(sorted(parents_by_child)):
        db.job_rows.filter(pk__in=keys).update(watched=True, state=State.WAITING)


def relink_retried_jobs(db: Dialect, keys: Collection[int], parents_by_child: Mapping[int, Sequence[Parent]]) -> None:
    """Restore the dependencies of the retried jobs `keys`. `parents_by_child` has those of them that wait again."""
    edges = db.get_queryset(Dependency)
    delete_without_signals(edges.filter(child__in=parents_by_child))
    link_children(db, parents_by_child)
    awaited_ids = edges.filter(parent__in=[str(key) for key in keys]).values_list("parent", flat=True).distinct()
    db.job_rows.filter(pk__in=parse_primary_keys(awaited_ids)).update(watched=True)


def unlink_deleted_jobs(db: Dialect, keys: Collection[int]) -> None:
    """Remove the jobs `keys` as children, and have their own children evaluated again. Call it before the deletion."""
    edges = db.get_queryset(Dependency)
    # A success that has not been resolved yet still counts for the children.
    succeeded_keys = db.job_rows.filter(pk__in=keys, state=State.SUCCEEDED).values_list("pk", flat=True)
    edges.filter(parent__in=[str(key) for key in succeeded_keys]).update(trusted=True)
    delete_without_signals(edges.filter(child__in=keys))
    edges.filter(parent__in=[str(key) for key in keys], met=False).update(dirty=True)
