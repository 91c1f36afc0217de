"""Helpers for tests that wait for results or read streams."""

import threading
from itertools import islice

from django.db import connection

from django_eddyq.tasks.results.job_waiter import find_job_store_name
from django_eddyq.tasks.results.job_watcher import get_job_watcher
from tests.support.waiting import wait_until


def take_items(items, count):
    return list(islice(items, count))


def collect_until_error(items, error_class):
    """Return the items that were yielded before `error_class` was raised, and the exception."""
    received = []
    try:
        for item in items:
            received.append(item)
    except error_class as error:
        return received, error
    raise AssertionError(f"The stream ended without {error_class.__name__}.")


def count_waiters(job):
    """Return the number of pending waits on the job's store in this process."""
    return len(get_job_watcher(find_job_store_name(job.record))._copy_pending_waits())


def count_server_connections(store):
    """Return the number of client connections that the store's server reports."""
    if store.name == "redis":
        return len(store.server.client.client_list())
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT count(*) FROM information_schema.processlist WHERE db = DATABASE()"
            if store.name == "mariadb"
            else "SELECT count(*) FROM pg_stat_activity "
            "WHERE datname = current_database() AND backend_type = 'client backend'"
        )
        return cursor.fetchone()[0]


def wait_for_watchers_to_exit():
    wait_until(lambda: not any(thread.name == "eddyq-waiters" for thread in threading.enumerate()))
