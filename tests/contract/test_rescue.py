"""A lost worker may have held thousands of jobs."""

from django_eddyq import control
from django_eddyq.domain.jobs import JobAttributes
from django_eddyq.domain.limits import NO_RULES
from django_eddyq.domain.values import MICROS_PER_SECOND
from django_eddyq.stores.batching import BATCH_SIZE
from django_eddyq.stores.registry import get_store_for_queue
from django_eddyq.worker.base.options import WorkerOptions
from django_eddyq.worker.fetching.claim_requests import create_claim_request
from django_eddyq.worker.maintenance import rescue


def create_orphaned_jobs(count):
    job_store = get_store_for_queue("default")
    job_store.jobs.enqueue([(JobAttributes("default", "app.task"), "[[],{}]")] * count)
    while job_store.claims.claim_jobs(create_claim_request("default", BATCH_SIZE, "gone", NO_RULES, BATCH_SIZE)).rows:
        pass
    return job_store


def test_jobs_are_rescued_in_sets_and_without_a_pause_while_there_are_more(store, monkeypatch):
    job_store, sizes = create_orphaned_jobs(BATCH_SIZE + 1), []
    apply_transitions = job_store.claims.apply_transitions
    monkeypatch.setattr(
        job_store.claims,
        "apply_transitions",
        lambda transitions: sizes.append(len(transitions)) or apply_transitions(transitions),
    )
    monkeypatch.setattr(rescue, "report_transition", lambda job, transition: None)
    assert [rescue.rescue_lost_jobs(job_store, job_store.get_time()) for _ in range(2)] == [True, False]
    assert (len(sizes), control.stats()["default"].ready) == (
        BATCH_SIZE // rescue.RECORD_BATCH_SIZE + 1,
        BATCH_SIZE + 1,
    )


def test_a_cutoff_from_before_a_backward_clock_step_ends_no_lease_that_was_just_renewed(store):
    job_store = get_store_for_queue("default")
    job_store.leases.renew_leases([WorkerOptions(queues=("default",)).create_worker_info(1)])
    rescue.rescue_lost_jobs(job_store, job_store.get_time() + 3600 * MICROS_PER_SECOND)
    assert len(job_store.leases.list_workers()) == 1


def test_a_job_that_another_rescuer_got_first_is_not_reported_again(store, monkeypatch):
    job_store, reported = create_orphaned_jobs(3), []
    apply_transitions = job_store.claims.apply_transitions

    def apply_after_other_rescuer(transitions):
        apply_transitions([transitions[0]._replace(history=None)])
        return apply_transitions(transitions)

    monkeypatch.setattr(job_store.claims, "apply_transitions", apply_after_other_rescuer)
    monkeypatch.setattr(rescue, "report_transition", lambda job, transition: reported.append(job.id))
    rescue.rescue_lost_jobs(job_store, job_store.get_time())
    assert len(reported) == 2
