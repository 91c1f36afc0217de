"""A released worker's relay neither repeats nor deletes the outbox entries that the current code retains."""

import pytest

from django_eddyq.models import OutboxEntry, RetainedEntry
from tests.support.waiting import wait_until

pytestmark = pytest.mark.stores("postgres")


@pytest.mark.extended
def test_a_retained_job_survives_a_data_loss_beside_a_released_worker(released, current, durable_redis, ledger):
    def enqueue(label, **options):
        return current.call("producer.enqueue", "record_run", label, in_transaction=True, **options)

    current.migrate()
    finished_id = enqueue("finished", queue_name="on-redis")
    delayed_id = enqueue("delayed", queue_name="on-redis", run_after=3600)
    current.start_worker("--queues", "second", eddyq={"LEASE": 5})
    wait_until(lambda: RetainedEntry.objects.count() == 2)

    released.start_worker("--queues", "on-redis")
    released.wait_for_state(finished_id, "succeeded")
    released.wait_for_state(enqueue("beside both", queue_name="on-redis"), "succeeded")
    retained_ids = RetainedEntry.objects.values_list("pk", flat=True)
    wait_until(lambda: not OutboxEntry.objects.exists() and list(retained_ids.all()) == [delayed_id])

    durable_redis.client.flushall()
    wait_until(lambda: durable_redis.client.hexists("{eddyq}:states", delayed_id))
    assert released.call("control.retry", delayed_id)
    released.wait_for_state(delayed_id, "succeeded")
    assert ledger.get_values("start", "label") == ["finished", "beside both", "delayed"]
