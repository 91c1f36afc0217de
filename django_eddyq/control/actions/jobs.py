"""Retries, cancels, deletes and releases jobs by id."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from django.db import transaction

from django_eddyq.compat.django_tasks import JobNotFound
from django_eddyq.conf import get_config
from django_eddyq.control.inspection.workers import filter_jobs_of_lost_workers
from django_eddyq.domain import transitions, values
from django_eddyq.stores.django_database import get_database_alias
from django_eddyq.stores.interfaces import Store
from django_eddyq.stores.registry import prepare_for_write
from django_eddyq.tasks.results import handle


def retry(job_id: str) -> bool:
    """Run a failed or cancelled job again with a new set of attempts, or a scheduled one now.

    Return False if the job is in any other state, or is the callback of a batch that has not ended.
    """
    return handle.apply_job_action(job_id, "retry")


def cancel(job_id: str) -> bool:
    """Cancel a job, or ask it to stop if it is running. Return False if it has already finished."""
    return handle.apply_job_action(job_id, "cancel")


def delete(job_id: str) -> bool:
    """Delete a job. Return False if it is running: cancel it first."""
    return handle.apply_job_action(job_id, "delete")


def release(job_id: str) -> bool:
    """Requeue a running job whose worker has sent no heartbeat for LEASE seconds. Return False for any other job."""
    prepare_for_write()
    client, job = handle.find_job(job_id)
    return bool(release_jobs(client.get_store(), [job.id]))


def release_jobs(store: Store, ids: list[str]) -> int:
    """Requeue the jobs among `ids` that are running on a lost worker. Return how many."""
    lost_jobs = filter_jobs_of_lost_workers(store.jobs.get(ids), store)
    if not lost_jobs:
        return 0
    now = store.get_time()
    lease_micros = int(get_config().lease * values.MICROS_PER_SECOND)
    # A worker that was only suspended stops these jobs when it finds that its lease is gone.
    delete_leases = partial(store.leases.delete_expired_leases, now - lease_micros, min_age=lease_micros)
    # After the commit, because heartbeats would wait for the row lock on a deleted lease.
    transaction.on_commit(delete_leases, using=get_database_alias())
    # With losses=0, the job runs again however often it has lost its worker before.
    loss_transitions = [
        transitions.build_loss(job._replace(losses=0), "the job was released by hand", now) for job in lost_jobs
    ]
    return store.claims.apply_transitions(loss_transitions)


JOB_ACTIONS: dict[str, Callable[[str], bool]] = {"retry": retry, "cancel": cancel, "delete": delete, "release": release}


def parse_action(value: str) -> str:
    """Return `value` as a key of JOB_ACTIONS, or raise ValueError."""
    action = str(value).strip().lower()
    if action not in JOB_ACTIONS:
        suggestion = values.format_suggestion(value, JOB_ACTIONS)
        raise ValueError(f"{values.abbreviate_repr(value)} is not an action. {suggestion}")
    return action


def steer(action: str, ids: Iterable[str]) -> int:
    """Apply "retry", "cancel", "delete" or "release" to the jobs that exist among `ids`. Return how many changed."""
    apply_action = JOB_ACTIONS[parse_action(action)]
    changed_count = 0
    for job_id in dict.fromkeys([ids] if isinstance(ids, str) else ids):
        with suppress(JobNotFound):
            changed_count += apply_action(job_id)
    return changed_count
