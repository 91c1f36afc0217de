"""procrastinate through its Django integration, with persistent connections."""

from procrastinate.contrib.django import app

from tests.benchmarks.ledger import record
from tests.benchmarks.project.queries import run_one_query

SPEC = {
    "store": "postgres",
    "requirements": ["procrastinate~=3.12.0", "psycopg[binary,pool]~=3.3.0", "uvloop~=0.24.0"],
    "django": {"INSTALLED_APPS": ["procrastinate.contrib.django"]},
    "conn_max_age": None,
    "worker": ["procrastinate", "worker", "--concurrency", "10"],
    "unfinished": "SELECT EXISTS (SELECT FROM procrastinate_jobs WHERE status IN ('todo', 'doing'))",
    "succeeded": "SELECT count(*) FROM procrastinate_jobs WHERE status = 'succeeded'",
    "kinds": ("def", "async", "orm"),
    "backlog": 2_000,
}


@app.task
def plain(number, text):
    record(number)


@app.task
async def coroutine(number, text):
    record(number)


@app.task
def query(number, text):
    record(number)
    run_one_query(number)


TASKS = {"def": plain, "async": coroutine, "orm": query}


def enqueue(kind, number, text):
    TASKS[kind].defer(number=number, text=text)


def enqueue_bulk(kind, numbers, text):
    TASKS[kind].batch_defer(*({"number": number, "text": text} for number in numbers))
