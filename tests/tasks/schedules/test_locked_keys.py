"""An application transaction that holds one schedule's unique key delays no other schedule."""

import pytest
from django.db import transaction

from django_eddyq import Workers, control
from django_eddyq.domain.values import MICROS_PER_SECOND
from tests.support.schedules import get_tick_times
from tests.support.waiting import wait_until
from tests.testapp.schedule_tasks import tick


@pytest.mark.stores("postgres", "mariadb")
def test_other_schedules_tick_while_a_key_is_locked(store, ledger):
    locked_call = tick.using(unique="report").prepare("locked")
    control.add_schedule("locked", locked_call, every=0.1)
    control.add_schedule("keyed", tick.prepare("keyed"), every=0.1, overlap=False)
    first = control.add_schedule("plain", tick.prepare("plain"), every=0.1, catch_up="all").next_at
    with transaction.atomic():
        tick.using(unique="report").enqueue("application")
        with Workers():
            wait_until(lambda: min(len(get_tick_times(ledger, key=key)) for key in ("keyed", "plain")) >= 5, 20)
        assert get_tick_times(ledger, key="locked") == []
        transaction.set_rollback(True)
    assert get_tick_times(ledger, key="plain")[:2] == [first, first + MICROS_PER_SECOND // 10]
    with Workers():
        wait_until(lambda: get_tick_times(ledger, key="locked"), 30)
    assert [schedule.error for schedule in control.schedules()] == [""] * 3
