from django_eddyq.domain.claims import StateTransition
from django_eddyq.domain.jobs import State
from django_eddyq.domain.values import MICROS_PER_SECOND
from tests.support.manual_worker import ManualWorker


def test_a_stale_claim_cannot_snooze_its_group(store, monkeypatch):
    manual_worker = ManualWorker(monkeypatch)
    (job_id,) = manual_worker.enqueue_jobs("group")
    manual_worker.start_jobs()
    stale = StateTransition(
        job_id,
        manual_worker.running_jobs[job_id].token,
        "default",
        State.SCHEDULED,
        3600 * MICROS_PER_SECOND,
        hold="group",
    )
    manual_worker.apply_transition(job_id, State.READY)

    assert manual_worker.store.claims.apply_transitions([stale]) == 0
    assert manual_worker.start_jobs() == [job_id]
