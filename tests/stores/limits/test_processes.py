"""Limits hold among real processes."""

import time
from collections import Counter

import pytest

from django_eddyq import control, enqueue_many
from django_eddyq.stores.registry import get_store_for_queue
from django_eddyq.testing import drain
from tests.support.waiting import wait_until
from tests.testapp.limit_tasks import get_peak_concurrency, step


@pytest.mark.extended
def test_a_cap_survives_kills_cancels_and_deletes(workers, ledger, configure):
    configure(LIMITS={"g": {"CONCURRENCY": 2}}, LEASE=2)
    capped = step.using(group="g")
    enqueue_many(capped.prepare(key, "first") for key in ("a", "b"))
    backlog = enqueue_many(capped.prepare(key, seconds=0.002) for key in range(50))
    killed_worker = workers.start()
    ledger.wait_for_entries("started", 2)
    workers.start("--processes", 3)
    for cancelled, deleted in zip(backlog[:5], backlog[5:10], strict=True):
        assert control.cancel(cancelled.id)
        assert control.delete(deleted.id)

    for key in ("a", "b"):
        ledger.record("ended", key=key)  # The killed worker cannot record it.
    killed_worker.kill()
    assert set(ledger.get_values("started")) == {"a", "b"}
    ledger.open_gate("first")
    wait_until(lambda: control.stats()["default"].succeeded == 42)
    enqueue_many(capped.prepare("late", "second") for _ in range(3))
    ledger.wait_for_entries("started", 2, key="late")

    assert control.stats()["default"].running == 2
    assert get_peak_concurrency(ledger) == 2


@pytest.mark.extended
def test_a_rate_is_shared_by_all_processes_and_used_in_full(workers, ledger, configure):
    # The burst also makes up for a claim that a loaded machine delays by up to a second.
    rate, burst, seconds = 10, 10, 2
    configure(LIMITS={"g": {"RATE": f"{rate}/s", "BURST": burst}})
    workers.start("--processes", 4)
    before = time.time()
    jobs = enqueue_many(step.using(group="g").prepare(key) for key in range(100))
    enqueue_many(step.prepare("unlimited") for _ in range(20))
    ledger.wait_for_entries("started", 20 + burst + (seconds + 1) * rate)

    starts = sorted(entry.time for entry in ledger.get_entries("started") if entry.data["key"] != "unlimited")
    for count, started_at in enumerate(starts, 1):
        assert count <= burst + (started_at - before) * rate
    # The maximum over all starts, since at any one of them a late claim may not have used its tokens yet.
    late = [
        (count, started_at - starts[0])
        for count, started_at in enumerate(starts, 1)
        if started_at > starts[0] + seconds
    ]
    assert max((count - burst) / elapsed for count, elapsed in late) >= 0.9 * rate
    assert ledger.wait_for_entries("started", 20, key="unlimited")[-1].time < starts[-1]
    records = get_store_for_queue("default").jobs.get([job.id for job in jobs])
    assert {(job.state == "succeeded", job.attempts) for job in records} == {(True, 1), (False, 0)}


@pytest.mark.extended
def test_burst_waits_for_a_short_rate_and_leaves_what_is_paused_or_far_off(workers, ledger, configure):
    configure(
        LIMITS={"short": {"RATE": "5/s"}, "long": {"RATE": "1/h"}},
        QUEUES={"paused": {}, "slow": {"RATE": "1/h"}, "fast": {"RATE": "5/s"}},
    )
    control.pause("paused")
    control.pause(group="held")
    enqueue_many(step.using(group=key).prepare(key) for key in ("short", "long", "held") * 3)
    enqueue_many(step.using(queue_name=key).prepare(key) for key in ("paused", "slow", "fast") * 3)

    workers.run_burst(timeout=30)
    assert Counter(ledger.get_values("ended")) == {"short": 3, "fast": 3, "long": 1, "slow": 1}

    control.resume(group="held")
    workers.run_burst("--queues", "default", timeout=30)
    assert ledger.count_entries("ended", key="held") == 3


@pytest.mark.extended
def test_burst_leaves_an_ordered_group_whose_first_job_it_cannot_run(workers, ledger, configure):
    configure(LIMITS={"*": {"ORDERED": True}}, QUEUES={"paused": {}, "slow": {"RATE": "1/h"}, "unserved": {}})
    control.pause("paused")
    step.using(queue_name="slow").enqueue("the only token")
    drain(queues="slow")
    for queue in ("paused", "slow", "unserved"):
        step.using(group=queue, queue_name=queue).enqueue("first")
        step.using(group=queue).enqueue("second")
    enqueue_many(step.using(group="free").prepare(key) for key in range(3))

    workers.run_burst("--queues", "default,paused,slow", timeout=30)
    assert ledger.get_values("started") == ["the only token", 0, 1, 2]


@pytest.mark.extended
@pytest.mark.stores("postgres")
def test_pauses_and_caps_work_through_pgbouncer(store, pgbouncer, workers, ledger):
    store.configure_database(PORT=pgbouncer.port)
    control.set_limit("g", concurrency=1)
    control.pause(group="g")
    workers.start("--processes", 2)
    enqueue_many(step.using(group="g").prepare(key, seconds=0.002) for key in range(20))
    step.using(priority=-1).enqueue("unaffected").result(timeout=30)
    assert ledger.get_values("started") == ["unaffected"]

    control.resume(group="g")
    ledger.wait_for_entries("ended", 21)
    assert ledger.get_values("started")[1:] == list(range(20))
    assert get_peak_concurrency(ledger) == 1


@pytest.mark.extended
@pytest.mark.stores("postgres", "redis")
def test_two_workers_share_jobs_that_arrive_one_at_a_time(workers, ledger):
    workers.start()
    workers.start()

    for key in range(60):
        step.enqueue(key)
        ledger.wait_for_entries("ended", key + 1)

    shares = Counter(entry.pid for entry in ledger.get_entries("ended"))
    assert len(shares) == 2
    assert min(shares.values()) >= 15
