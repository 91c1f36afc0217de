"""django-ox with persistent connections and its 1 s polling."""

from django_ox.bulk import enqueue_many

from tests.benchmarks.contenders.django_tasks_db import TASKS, enqueue  # noqa: F401  Both run Django's own tasks.

SPEC = {
    "store": "postgres",
    "requirements": ["django-ox[backport]~=1.9.0", "psycopg[binary]~=3.3.0", "uvloop~=0.24.0"],
    "django": {"INSTALLED_APPS": ["django_ox"], "TASKS": {"default": {"BACKEND": "django_ox.backend.OxBackend"}}},
    "conn_max_age": None,
    "worker": ["ox_worker", "--concurrency", "4", "--verbosity", "0"],
    "unfinished": "SELECT EXISTS (SELECT FROM django_ox_oxtask WHERE status IN ('READY', 'RUNNING'))",
    "succeeded": "SELECT count(*) FROM django_ox_oxtask WHERE status = 'SUCCESSFUL'",
    "kinds": ("def", "async", "orm"),
    "backlog": 2_000,
}


def enqueue_bulk(kind, numbers, text):
    enqueue_many(TASKS[kind], [((number, text), {}) for number in numbers])
