from contextlib import suppress

import pytest
from asgiref.sync import async_to_sync
from django.db import transaction
from django.http import HttpResponse
from django.urls import path

from django_eddyq import JobNotFound, enqueue_many, get_job
from django_eddyq.testing import drain, enqueued
from tests.testapp.tasks import echo


def checkout(request, ending):
    job = echo.enqueue("outer")
    with suppress(KeyError), transaction.atomic():
        enqueue_many([echo.prepare("inner")])
        if ending == "savepoint":
            raise KeyError
    if ending == "rollback":
        raise KeyError
    return HttpResponse(job.id)


urlpatterns = [path("<ending>", checkout)]


@pytest.mark.parametrize(
    ("ending", "ran"), [("commit", ["outer", "inner"]), ("savepoint", ["outer"]), ("rollback", [])]
)
def test_jobs_commit_or_roll_back_with_an_atomic_request(store, settings, client, ending, ran):
    store.configure_database(ATOMIC_REQUESTS=True)
    settings.ROOT_URLCONF = __name__
    client.raise_request_exception = False
    response = client.get(f"/{ending}")
    jobs = drain()
    assert [job.return_value for job in jobs] == ran
    assert response.content.decode() == jobs[0].id if ran else response.status_code == 500


def test_aenqueue_joins_the_callers_transaction(store):
    with transaction.atomic():
        job = async_to_sync(echo.aenqueue)(1)
        transaction.set_rollback(True)
    with pytest.raises(JobNotFound, match="rolled back"):
        job.refresh()


def test_a_large_bulk_enqueue_rolls_back_whole(store):
    with transaction.atomic():
        jobs = enqueue_many(echo.prepare(n) for n in range(12_000))
        assert get_job(jobs[-1].id).args == [11_999]
        transaction.set_rollback(True)
    assert enqueued() == []
