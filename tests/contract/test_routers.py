import pytest
from django.apps import apps
from django.core.checks import run_checks
from django.db import transaction

from django_eddyq import Workers, control, enqueue_batch, enqueue_many
from django_eddyq.models import Job
from django_eddyq.testing import drain, enqueued
from tests.testapp.batch_tasks import gather, split, summarise
from tests.testapp.tasks import echo, flaky, note

pytestmark = pytest.mark.stores("sqlite", "postgres")


class QueueAliasRouter:
    def db_for_read(self, model, **hints):
        return "replica"

    def db_for_write(self, model, **hints):
        return "queue" if model._meta.app_label == "django_eddyq" else None


@pytest.fixture(autouse=True)
def routed(store, settings):
    store.add_database("queue")
    # It has no tables, so any read from it raises.
    store.add_database("replica", migrated=False)
    settings.DATABASE_ROUTERS = [f"{__name__}.QueueAliasRouter"]


@pytest.mark.extended
def test_everything_works_on_the_queues_own_alias(workers):
    job, other = enqueue_many([flaky.prepare(value=1), echo.prepare(2)])
    assert other.cancel()
    workers.run_burst()
    assert job.result(0) == 1
    assert other.retry() and drain() == [other] and control.delete(other.id)
    assert control.stats()["default"].succeeded == 1
    assert not Job.objects.using("default").exists()


@pytest.mark.parametrize("home", ["database", "redis"])
def test_so_do_limits_batches_dependencies_schedules_and_the_outbox(home, configure, redis_server, ledger):
    configure(DEFAULT_STORE=home, STORES={"redis": {"URL": redis_server.get_url()}})
    control.set_limit("g", concurrency=1, rate="100/s")
    control.pause(group="g")
    control.add_schedule("often", note.prepare("tick"), every=0.1)
    with transaction.atomic(using="queue"):
        calls = [echo.using(group="g", unique=True).prepare(1), split.prepare(1)]
        batch = enqueue_batch(calls, on_complete=summarise.prepare())
        child = gather.using(after=batch).enqueue()
    control.resume(group="g")
    with Workers():
        assert [batch.callback().result(30)] == child.result(30) == [[4, 4, 0, 0]]
        ledger.wait_for_entries("ran")
    assert control.remove_schedule("often")
    control.prune()
    for model in apps.get_app_config("django_eddyq").get_models():
        assert not model._base_manager.using("default").exists(), model


def test_enqueue_is_atomic_only_with_that_alias_and_a_check_says_so():
    for alias in ("default", "queue"):
        with transaction.atomic(using=alias):
            echo.enqueue(alias)
            transaction.set_rollback(True, using=alias)
    assert [job.args for job in enqueued()] == [["default"]]
    (warning,) = run_checks(tags=["eddyq"])
    assert warning.id == "django_eddyq.W001"
    assert "not atomic with 'default'" in warning.msg
