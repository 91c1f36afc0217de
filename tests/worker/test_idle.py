"""An idle worker sends few statements to the database."""

import re

import pytest
from django.db import connection

from django_eddyq import Workers
from django_eddyq.conf import get_config
from django_eddyq.domain.values import MICROS_PER_SECOND
from django_eddyq.worker.fetching import rule_cache
from django_eddyq.worker.maintenance import scheduler, store_maintenance
from tests.support.jobs import claim_as_successes, enqueue_noop_jobs, get_default_store
from tests.support.waiting import wait_until

SPEED_UP = 5
POLL_SQL = "SELECT queues.name,"
RESCUE_SQL = 'DELETE FROM "eddyq_worker"'


@pytest.mark.extended
@pytest.mark.stores("postgres")
def test_an_idle_worker_sends_at_most_five_statements_a_second(store, configure, monkeypatch):
    # Every default interval is divided by SPEED_UP. The heartbeat interval reaches its maximum at a LEASE of 25 s.
    configure(LEASE=min(get_config().lease, 25) / SPEED_UP, POLL_INTERVAL=get_config().poll_interval / SPEED_UP)
    monkeypatch.setattr(
        store_maintenance, "PRUNE_INTERVAL_SECONDS", store_maintenance.PRUNE_INTERVAL_SECONDS / SPEED_UP
    )
    monkeypatch.setattr(rule_cache, "REFRESH_INTERVAL_SECONDS", rule_cache.REFRESH_INTERVAL_SECONDS / SPEED_UP)
    monkeypatch.setattr(scheduler, "POLL_INTERVAL_SECONDS", scheduler.POLL_INTERVAL_SECONDS / SPEED_UP)
    configure(SCHEDULES={"weekly": {"TASK": "tests.testapp.schedule_tasks.tick", "EVERY": 7 * 86_400}})
    enqueue_noop_jobs(1)
    get_default_store().claims.complete_jobs(claim_as_successes(1))
    get_default_store().jobs.cancel(enqueue_noop_jobs(1))
    store.server.run_sql(f"ALTER DATABASE {connection.settings_dict['NAME']} SET log_statement = 'all'")
    log_offset = len(store.server.log)

    with Workers():
        wait_until(lambda: RESCUE_SQL in store.server.log[log_offset:], 60, interval=0.2)  # The last task to start.
        started_at, log_offset = get_default_store().get_time(), len(store.server.log)
        wait_until(lambda: store.server.log[log_offset:].count(POLL_SQL) >= 20, interval=0.2)
        statements = re.findall(r"LOG:  (?:statement|execute [^:]*): (.*)", store.server.log[log_offset:])
        seconds = (get_default_store().get_time() - started_at) / MICROS_PER_SECOND * SPEED_UP

    assert sum(len(line.split(";")) for line in statements) / seconds <= 5, "\n".join(line[:80] for line in statements)
