"""Creates the database store for the vendor of a Django connection."""

from django.core.exceptions import ImproperlyConfigured
from django.db import connections

from django_eddyq.stores.clock import Clock
from django_eddyq.stores.database.store import DatabaseStore


def create_database_store(name: str, clock: Clock, alias: str) -> DatabaseStore:
    """Return a store on the database `alias`. Only that vendor's package, and so its driver, is imported."""
    connection = connections[alias]
    match connection.vendor:
        case "postgresql":
            driver = connection.Database.__name__  # type: ignore[attr-defined]
            if driver != "psycopg":
                raise ImproperlyConfigured(
                    f"django-eddyq needs psycopg 3, but alias {alias!r} uses {driver}. Run: pip install psycopg"
                )
            from django_eddyq.stores.database.postgresql.components import COMPONENT_TYPES
        case "mysql":
            from django_eddyq.stores.database.mysql.components import COMPONENT_TYPES
        case "sqlite":
            from django_eddyq.stores.database.sqlite.components import COMPONENT_TYPES
        case _:
            raise ImproperlyConfigured(
                f"django-eddyq does not support {connection.vendor}, the database of alias {alias!r}. "
                "Route the django_eddyq app to PostgreSQL, MySQL, MariaDB or SQLite."
            )
    return DatabaseStore(name, clock, alias, COMPONENT_TYPES)
