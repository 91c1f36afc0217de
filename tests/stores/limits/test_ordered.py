import pytest

from django_eddyq import control
from django_eddyq.domain.jobs import State
from django_eddyq.domain.limits import UNLIMITED, LimiterState, get_queue_limiter_name
from django_eddyq.domain.values import MICROS_PER_SECOND
from django_eddyq.stores.database.claimer import ClaimAllocation
from django_eddyq.testing.clock import adjustable_clock
from django_eddyq.worker.fetching.claim_requests import create_claim_request


@pytest.fixture(autouse=True)
def ordered(configure):
    configure(LIMITS={"o:*": {"ORDERED": True}, "mutex": {"CONCURRENCY": 1}})


def test_a_retry_blocks_an_ordered_group_but_not_a_cap_of_one(manual_worker):
    strict, mutex = manual_worker.enqueue_jobs("o:1", 2), manual_worker.enqueue_jobs("mutex", 2)
    for job in manual_worker.start_jobs():
        manual_worker.apply_transition(job, after=1000, attempts=1)
    manual_worker.enqueue_jobs("o:1", priority=9)

    assert manual_worker.start_jobs() == [mutex[1]]
    manual_worker.advance_clock(700)
    assert manual_worker.start_jobs() == []
    manual_worker.advance_clock(301)
    assert manual_worker.start_jobs() == [strict[0]]


@pytest.mark.parametrize("action", ["cancel", "delete", "retry"])
def test_an_action_on_the_scheduled_job_unblocks_its_group(manual_worker, action):
    first, second = manual_worker.enqueue_jobs("o:1", 2)
    manual_worker.apply_transition(*manual_worker.start_jobs(), after=1000, attempts=1)
    assert manual_worker.start_jobs() == []

    assert getattr(control, action)(first)
    assert manual_worker.start_jobs() == [first if action == "retry" else second]


def test_a_failed_job_that_is_retried_manually_runs_last(manual_worker):
    first, second, third = manual_worker.enqueue_jobs("o:1", 3)
    manual_worker.apply_transition(*manual_worker.start_jobs(), State.FAILED, attempts=1)
    manual_worker.apply_transition(*manual_worker.start_jobs(), attempts=1)
    assert control.retry(first)
    manual_worker.advance_clock(1)

    for job in (second, third, first):
        assert manual_worker.start_jobs() == [job]
        manual_worker.apply_transition(job, State.FAILED)


def test_order_holds_across_queues_and_past_a_failure(manual_worker, configure):
    configure(QUEUES={"default": {"ORDER": "lifo"}})
    jobs = [manual_worker.enqueue_jobs("o:1", queue=queue)[0] for queue in ("other", "default", "default", "other")]

    for job in jobs:
        assert manual_worker.start_jobs() + manual_worker.start_jobs(queue="other") == [job]
        manual_worker.apply_transition(job, State.FAILED)


def test_the_start_delay_tells_whether_a_job_could_start(manual_worker, monkeypatch):
    manual_worker.enqueue_jobs("o:1", queue="other")
    manual_worker.apply_transition(*manual_worker.start_jobs(queue="other"), after=10, attempts=1)
    manual_worker.enqueue_jobs("o:1")
    monkeypatch.setattr(adjustable_clock, "offset", 20 * MICROS_PER_SECOND)  # The retry is due, and nobody promotes it.
    assert manual_worker.start_jobs() == []
    delay = manual_worker.store.claims.get_start_delay("default", control.rules())
    assert delay is None or delay > 60

    for group in ("o:2", ""):
        job = manual_worker.enqueue_jobs(group)
        assert manual_worker.store.claims.get_start_delay("default", control.rules()) == 0
        assert manual_worker.start_jobs() == job


@pytest.mark.stores("postgres")  # The others plan and claim under one lock.
def test_a_slow_claim_cannot_overtake_a_job_that_has_started_meanwhile(manual_worker):
    _, second = manual_worker.enqueue_jobs("o:1", 2)
    manual_worker.apply_transition(*manual_worker.start_jobs(), after=1000, attempts=1)
    rules, (job,) = control.rules(), manual_worker.store.jobs.get([second])
    stale = ClaimAllocation("o:1", 0, 1, rules.of_group("o:1"), LimiterState(), (job.run_at, int(job.id)))
    queue = ClaimAllocation(get_queue_limiter_name("default"), 0, 1, UNLIMITED, LimiterState())

    assert (
        manual_worker.store.claimer.claim_allocations(
            create_claim_request("default", 1, "slow", rules, 1), [stale], queue, manual_worker.store.get_time()
        )
        == []
    )
