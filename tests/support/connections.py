"""Temporarily replaces Django's database aliases."""

import copy
import threading
from contextlib import contextmanager
from unittest.mock import patch

from asgiref.local import Local
from django.conf import settings
from django.core.signals import setting_changed
from django.db import connections
from django.db.backends.signals import connection_created


@contextmanager
def use_databases(databases):
    """Make ``databases`` the ``DATABASES`` of every thread, and close the connections made to them at the end."""
    opened_connections, pools = set(), {}

    def track_connection(connection, **kwargs):
        # A thread that closes this connection after the block would otherwise create a pool for the next block.
        connection._connection_pools = pools
        # That thread outlives the block, and closes its own connection.
        if threading.current_thread().name != "eddyq-waiters":
            opened_connections.add(connection)

    previous = dict(connections.settings), connections._connections
    # A new Local, because long-lived threads such as asgiref's would otherwise keep their old connections.
    _install_connections(connections.configure_settings(copy.deepcopy(databases)), Local(connections.thread_critical))
    connection_created.connect(track_connection)
    try:
        # Django keeps pools on the class by alias, so the next database would inherit this one's.
        with patch("django.db.backends.postgresql.base.DatabaseWrapper._connection_pools", pools):
            yield
    finally:
        connection_created.disconnect(track_connection)
        used_connections = opened_connections | set(connections.all(initialized_only=True))
        # This also stops a memory pool, whose threads may be using these connections.
        _install_connections(*previous)
        for connection in used_connections:
            connection.inc_thread_sharing()
            connection.close()
        for pool in list(pools.values()):
            pool.close()


def _install_connections(databases, local):
    # In place: this dict is also settings.DATABASES.
    connections.settings.clear()
    connections.settings.update(databases)
    connections._connections = local
    # enter=False, or Django warns that overriding DATABASES does not reach the connections.
    setting_changed.send(sender=type(settings), setting="DATABASES", value=settings.DATABASES, enter=False)
