"""django-tasks-db with persistent connections and its 1 s polling."""

from django.db import transaction

from tests.benchmarks.ledger import record
from tests.benchmarks.project.queries import run_one_query

try:
    from django.tasks import task
except ImportError:  # Django 5.2
    from django_tasks import task

SPEC = {
    "store": "postgres",
    "requirements": ["django-tasks-db~=0.13.0", "django-tasks~=0.12.0", "psycopg[binary]~=3.3.0", "uvloop~=0.24.0"],
    "django": {
        "INSTALLED_APPS": ["django_tasks_db"],
        "TASKS": {"default": {"BACKEND": "django_tasks_db.DatabaseBackend"}},
    },
    "conn_max_age": None,
    "worker": ["db_worker", "--no-startup-delay", "--verbosity", "0"],
    "unfinished": "SELECT EXISTS (SELECT FROM django_tasks_database_dbtaskresult WHERE status IN ('READY', 'RUNNING'))",
    "succeeded": "SELECT count(*) FROM django_tasks_database_dbtaskresult WHERE status = 'SUCCESSFUL'",
    "kinds": ("def", "async", "orm"),
    "backlog": 1_000,
}


@task
def plain(number, text):
    record(number)


@task
async def coroutine(number, text):
    record(number)


@task
def query(number, text):
    record(number)
    run_one_query(number)


TASKS = {"def": plain, "async": coroutine, "orm": query}


def enqueue(kind, number, text):
    TASKS[kind].enqueue(number, text)


def enqueue_bulk(kind, numbers, text):
    # It has no bulk call; sharing one commit is the nearest thing.
    with transaction.atomic():
        for number in numbers:
            enqueue(kind, number, text)
