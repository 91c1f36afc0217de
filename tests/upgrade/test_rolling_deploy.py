"""Released workers and producers keep running through the migration, and beside the current ones."""

from itertools import product

import pytest

from tests.upgrade.app.values import VALUES
from tests.upgrade.ticks import wait_for_one_job_per_tick

# Both versions serve these. Only the released workers serve "first", and only the current ones serve "second".
SHARED_QUEUES = "default,on-redis,on-database"
TICK_INTERVAL = 0.5


@pytest.mark.extended
def test_a_release_keeps_working_beside_the_current_code(released, current, ledger):
    released.call("control.set_limit", "capped", concurrency=1)
    released.call("producer.add_schedule", "interval", TICK_INTERVAL)
    old_worker = released.start_worker("--queues", f"first,{SHARED_QUEUES}", "--grace", 0.2)
    spanning_job_id = released.call("producer.enqueue", "wait_at_gate", "spanning", queue_name="first")
    ledger.wait_for_entries("start", label="spanning")
    check_jobs(released, released, "first")

    current.migrate()

    check_jobs(released, released, "first")
    new_worker = current.start_worker("--queues", f"second,{SHARED_QUEUES}")
    for producer, (consumer, queue) in product([released, current], [(released, "first"), (current, "second")]):
        check_jobs(producer, consumer, queue)
    for producer, other in [(released, current), (current, released)]:
        check_unique_keys(producer, other)
        check_workflows(producer, other)
    check_cancel(released, "second", ledger)
    check_cancel(current, "first", ledger)
    check_cap(released, current, ledger)
    check_atomic_jobs(released, current)
    ledger.open_gate("spanning")
    assert current.wait_for_state(spanning_job_id, "succeeded")["history"] == []
    assert ledger.count_entries("start", label="spanning") == 1

    # The released workers stop with a job running, and are then restarted, as in a rollback.
    requeued_job_id = current.call("producer.enqueue", "wait_at_gate", "requeued", queue_name="first")
    ledger.wait_for_entries("start", label="requeued")
    assert old_worker.stop() == 0
    ledger.open_gate("requeued")
    replacement = current.start_worker("--queues", "first", "--grace", 0.2)
    assert released.wait_for_state(requeued_job_id, "succeeded")["return_value"] == current.directory
    ledger.wait_for_entries("tick", version=current.directory)
    requeued_job_id = released.call("producer.enqueue", "wait_at_gate", "rolled back", queue_name="first")
    ledger.wait_for_entries("start", label="rolled back")
    assert new_worker.stop() == 0
    assert replacement.stop() == 0
    ledger.open_gate("rolled back")
    restarted_worker = released.start_worker()
    assert released.wait_for_state(requeued_job_id, "succeeded")["return_value"] == released.directory

    released.call("control.pause", schedule="interval")
    wait_for_one_job_per_tick(ledger, "interval", TICK_INTERVAL)
    for worker in (old_worker, new_worker, replacement, restarted_worker):
        assert "Internal error" not in worker.output


def check_jobs(producer, consumer, queue):
    """Check jobs that ``producer`` enqueues and reads. Only the workers of ``consumer`` serve ``queue``."""

    def enqueue(task_name, *args, **options):
        return producer.call("producer.enqueue", task_name, *args, **{"queue_name": queue, **options})

    plain_id = enqueue("record_run", "plain")
    values_id = enqueue("echo", VALUES, in_transaction=True, tags=["eu"], metadata={"user": 1}, group="tenant")
    outbox_id = enqueue("echo", VALUES, in_transaction=True, queue_name="on-redis")
    retried_id = enqueue("raise_error", "Refused", max_attempts=2, backoff=0)
    stream_id = enqueue("stream_items", VALUES)

    assert producer.wait_for_state(plain_id, "succeeded")["return_value"] == consumer.directory
    assert producer.wait_for_state(values_id, "succeeded")["return_value"] == VALUES
    assert producer.wait_for_state(outbox_id, "succeeded")["return_value"] == VALUES
    assert [entry["attempt"] for entry in producer.wait_for_state(retried_id, "failed")["history"]] == [1, 2]
    assert producer.call("snapshot.read_stream", stream_id, 100) == VALUES
    for job_id in (plain_id, values_id, outbox_id, retried_id, stream_id):
        assert producer.call("snapshot.read_job", job_id) == consumer.call("snapshot.read_job", job_id)


def check_unique_keys(producer, other):
    job_id = producer.call("producer.enqueue", "unique_by_arguments", VALUES, run_after=3600)
    assert other.call("producer.enqueue", "unique_by_arguments", VALUES) == job_id
    assert other.call("control.cancel", job_id)

    job_id = producer.call("producer.enqueue", "debounced", 1, "draft")
    assert other.call("producer.enqueue", "debounced", 1, "final") == job_id
    assert other.call("control.retry", job_id)
    assert producer.wait_for_state(job_id, "succeeded")["return_value"] == "final"


def check_workflows(producer, other):
    for callback_queue in ("first", "second", "on-redis", "on-database"):
        callback_id = producer.call("producer.enqueue_batch_across_queues", ["first", "second"] * 2, callback_queue)
        assert other.wait_for_state(callback_id, "succeeded")["return_value"] == [4, 4, 0, 0]
    for parent_queue, child_queue in [("first", "second"), ("second", "first")]:
        parent_id = producer.call("producer.enqueue", "echo", 1, queue_name=parent_queue, run_after=3600)
        child_id = other.call("producer.enqueue", "read_parents", queue_name=child_queue, after=parent_id)
        assert producer.call("snapshot.get_state", child_id) == "waiting"
        assert producer.call("control.retry", parent_id)
        assert producer.wait_for_state(child_id, "succeeded")["return_value"] == [parent_id]


def check_cancel(producer, queue, ledger):
    label = f"cancelled in {queue}"
    job_id = producer.call("producer.enqueue", "sleep_for_an_hour", label, queue_name=queue)
    ledger.wait_for_entries("start", label=label)
    assert producer.call("control.cancel", job_id)
    producer.wait_for_state(job_id, "cancelled")


def check_cap(released, current, ledger):
    for producer, queue in product([released, current], ["first", "second"] * 3):
        producer.call("producer.enqueue", "record_run", "capped", 0.1, queue_name=queue, group="capped")
    ledger.wait_for_entries("end", 12, timeout=60, label="capped")
    assert [entry.event for entry in ledger.get_entries(label="capped")] == ["start", "end"] * 12


def check_atomic_jobs(released, current):
    labels = [str(index) for index in range(10)]
    for label, producer in zip(labels, [released, current] * 5, strict=True):
        current.wait_for_state(producer.call("producer.enqueue", "pay", label), "succeeded")
    assert current.call("snapshot.list_payments") == labels
