import pytest
from django.db import transaction

from django_eddyq import control, enqueue_batch
from django_eddyq.domain.workers import WorkerInfo
from django_eddyq.testing import drain
from tests.testapp.tasks import fail, noop


@pytest.fixture
def manual_worker(manual_worker):
    manual_worker.store.leases.renew_leases([WorkerInfo("worker", "host", 1, ("default",), 1, 1)])
    return manual_worker


def get_reason_codes(job):
    return [reason.code for reason in control.details(getattr(job, "id", job)).reasons]


def test_pauses_and_missing_workers(manual_worker):
    job, elsewhere = noop.using(group="g").enqueue(), noop.using(queue_name="other").enqueue()
    assert (get_reason_codes(job), get_reason_codes(elsewhere)) == (["in_line"], ["no_worker"])
    control.pause("default")
    control.pause(group="g")
    assert [reason.message for reason in control.details(job.id).reasons] == [
        "Queue “default” is paused.",
        "Group “g” is paused.",
    ]


def test_caps_tokens_and_holds_of_groups(manual_worker):
    control.set_limit("capped:*", concurrency=2)
    control.set_limit("rated", rate="1/h", burst=2)
    control.set_limit("idle", concurrency=1)
    waiting = {group: manual_worker.enqueue_jobs(group, 3)[-1] for group in ("capped:1", "rated")}
    (held,) = manual_worker.enqueue_jobs("held")
    manual_worker.start_jobs()
    manual_worker.apply_transition(held, after=600, hold="held")
    waiting["held"] = manual_worker.enqueue_jobs("held")[0]
    assert [get_reason_codes(job) for job in waiting.values()] == [["capped"], ["out_of_tokens"], ["held"]]
    groups = {group.name: group for group in control.groups()}
    assert {name: (group.running, group.ready, group.tokens, group.saturation) for name, group in groups.items()} == {
        "capped:1": (2, 1, None, 1),
        "rated": (2, 1, 0, 1),
        "held": (0, 1, None, None),
        "idle": (0, 0, None, 0),
    }
    assert (groups["capped:1"].pattern, 500 < groups["held"].held_for <= 600) == ("capped:*", True)
    assert [(group.name, group.limit.max_running) for group in control.groups("capped:9")] == [("capped:9", 2)]


def test_the_limits_of_a_queue(manual_worker, configure):
    configure(QUEUES={"default": {"CONCURRENCY": 1, "RATE": "1/h"}})
    _, second = manual_worker.enqueue_jobs("", 2)
    manual_worker.start_jobs()
    assert get_reason_codes(second)[-2:] == ["capped", "out_of_tokens"]


def test_time_parents_and_unknown_tasks(manual_worker):
    (unknown,) = manual_worker.enqueue_jobs("")
    done, retrying, later = noop.enqueue(), fail.using(backoff=600).enqueue(), noop.using(run_after=7200).enqueue()
    batch = enqueue_batch([noop.using(run_after=7200).prepare()], on_complete=noop.prepare())
    child = noop.using(after=[done, later, batch]).enqueue()
    drain()
    assert [get_reason_codes(job) for job in (done, retrying, unknown)] == [[], ["retry"], ["unknown_task"]]
    assert control.details(later.id).reasons[0].message == "It is due in 2 h."
    assert {(reason.job_id, reason.batch_id) for reason in control.details(child.id).reasons} == {
        (later.id, None),
        (None, batch.id),
    }
    assert [reason.batch_id for reason in control.details(batch.callback().id).reasons] == [batch.id]


@pytest.mark.stores("redis")
def test_a_job_in_the_outbox(manual_worker):
    with transaction.atomic():
        assert get_reason_codes(noop.enqueue())[0] == "outbox"
