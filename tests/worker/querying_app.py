"""An app that uses the database while Django starts."""

from django.apps import AppConfig
from django.db import connection

from tests.support.ledger import record_event


class QueryingConfig(AppConfig):
    name = "tests.worker"

    def ready(self):
        connection.ensure_connection()
        record_event("session", key=connection.connection.execute("SELECT pg_backend_pid()").fetchone()[0])
