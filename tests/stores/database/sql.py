"""Raw SQL for the tests of the database store."""

from django.db import connection

# InnoDB's lock statistics.
DEADLOCK_COUNT_SQL = "SELECT count FROM information_schema.innodb_metrics WHERE name = 'lock_deadlocks'"
LOCK_WAIT_COUNT_SQL = "SELECT count(*) FROM information_schema.innodb_trx WHERE trx_state = 'LOCK WAIT'"


def run_sql(statement, params=None):
    """Execute ``statement`` on the default connection, and return its rows, or None if it has no result."""
    with connection.cursor() as cursor:
        cursor.execute(statement, params)
        return cursor.fetchall() if cursor.description else None
