"""Ready jobs that an application transaction has locked do not hide those of a lower priority from a claim."""

import pytest

from django_eddyq import control, enqueue_batch
from django_eddyq.testing import drain
from tests.support.batches import DAY, refresh_handle
from tests.support.manual_worker import ManualWorker
from tests.testapp.batch_tasks import get_batch_counts, refuse
from tests.testapp.tasks import echo

pytestmark = pytest.mark.stores("postgres", "mariadb")


@pytest.mark.parametrize("locked_group", ["", "first"])
@pytest.mark.parametrize("other_group", ["", "second"])
def test_a_claim_skips_priorities_whose_jobs_are_all_locked(monkeypatch, open_transaction, locked_group, other_group):
    manual_worker = ManualWorker(monkeypatch)
    locked = manual_worker.enqueue_jobs(locked_group, priority=2) + manual_worker.enqueue_jobs(locked_group, priority=1)
    others = manual_worker.enqueue_jobs(other_group) + manual_worker.enqueue_jobs("third", priority=-1)
    with open_transaction(lambda: control.steer("cancel", locked), commit=False):
        assert manual_worker.start_jobs() == others
    assert manual_worker.start_jobs() == locked


def test_the_counts_of_a_locked_batch_include_the_members_that_have_finished(open_transaction):
    batch = enqueue_batch([echo.prepare(1), refuse.prepare(), echo.using(run_after=DAY).prepare(2)])
    with open_transaction(next(batch.jobs()).cancel):
        drain()
        assert get_batch_counts(refresh_handle(batch)) == [3, 1, 1, 0]
    drain()
    assert (get_batch_counts(refresh_handle(batch)), batch.is_finished) == ([3, 1, 1, 1], True)
