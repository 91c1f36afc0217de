"""The Django database that holds the queue's tables, which the database store and every outbox use."""

from django.db import connections, router


def get_database_alias() -> str:
    """Return the alias that the project's database routers choose for the queue's models."""
    # Imported here because tasks can be declared before the models are loaded.
    from django_eddyq.models import Job

    return router.db_for_write(Job)


def is_in_transaction(alias: str) -> bool:
    """Return whether this thread's connection to `alias` is in an atomic block, or has autocommit off."""
    connection = connections[alias]
    # get_autocommit() would open a closed connection.
    autocommit = connection.autocommit if connection.connection else connection.settings_dict["AUTOCOMMIT"]
    return connection.in_atomic_block or not autocommit
