"""eddyq on MariaDB, with its stock, durable settings."""

from tests.benchmarks.contenders.eddyq import *  # noqa: F403  The same tasks and calls: only the settings differ.

SPEC = {
    "store": "mariadb",
    "django": {"INSTALLED_APPS": ["django_eddyq"]},
    "worker": ["runworkers", "--processes", "1"],
    "unfinished": """
        SELECT EXISTS (SELECT 1 FROM eddyq_job WHERE state = 'running')
            OR EXISTS (SELECT 1 FROM eddyq_job WHERE state = 'ready')
    """,
    "succeeded": "SELECT count(*) FROM eddyq_job WHERE state = 'succeeded'",
    "backlog": 10_000,
}
