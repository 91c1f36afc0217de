"""Every admin page, and `eddyq stats`, over 5 million jobs (a million on Redis). Some of the jobs are large."""

import io
import secrets
import sys
import time
from importlib import import_module
from statistics import median

from tests.benchmarks.flow import enqueue_task_calls
from tests.benchmarks.job import TEXT
from tests.benchmarks.workload import Target, Workload

JOBS = {"postgres": 5_000_000, "redis": 1_000_000}
QUEUES = ("default", "mail", "webhooks")
LARGE_JOBS = 100
SLOWEST, QUERIES = "ms, slowest page", "queries, most on a page"
APPS = ("contenttypes", "auth", "sessions", "messages", "staticfiles", "admin")
PROCESSORS = ["django.template.context_processors.request"]
PROCESSORS += ["django.contrib.auth.context_processors.auth", "django.contrib.messages.context_processors.messages"]
SITE = {
    "INSTALLED_APPS": [*(f"django.contrib.{app}" for app in APPS), "django_eddyq", "tests.benchmarks.project"],
    "MIDDLEWARE": [
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.messages.middleware.MessageMiddleware",
    ],
    "TEMPLATES": [
        {
            "BACKEND": "django.template.backends.django.DjangoTemplates",
            "APP_DIRS": True,
            "OPTIONS": {"context_processors": PROCESSORS},
        }
    ],
    "ROOT_URLCONF": "tests.benchmarks.project.urls",
    "STATIC_URL": "/static/",
    "ALLOWED_HOSTS": ["testserver"],
}


def _finish(name, *, failing):
    """Ends a queue's ready jobs as a worker would, without running them."""
    from django_eddyq.domain import transitions
    from django_eddyq.domain.limits import NO_RULES
    from django_eddyq.stores.registry import get_store_for_queue
    from django_eddyq.worker.execution.claim import Claim
    from django_eddyq.worker.execution.worker_context import WorkerContext
    from django_eddyq.worker.fetching.claim_requests import create_claim_request

    store, history = get_store_for_queue(name), None
    while (
        claimed := store.claims.claim_jobs(request := create_claim_request(name, 1000, "bench", NO_RULES, 1000))
    ).rows:
        if not failing:
            ended = [
                (row[0], request.token, claimed.now, claimed.now + at, "null") for at, row in enumerate(claimed.rows)
            ]
            store.claims.complete_jobs(ended)
            continue
        first = Claim(store, request, claimed.now, WorkerContext(print), print).create_job_record(
            claimed.rows[0], claimed.now
        )
        try:
            raise ConnectionError("The gateway did not answer. " * 20)
        except ConnectionError as error:
            history = history or transitions.build_failure(first, error, claimed.now, None)
        store.claims.apply_transitions([history._replace(id=row[0], claim=request.token) for row in claimed.rows])


def fill(queue, count):
    """The oldest jobs wait and the failed ones are old, so that no page finds its jobs at the top of the table."""
    import_module("django.core.management").call_command("migrate", verbosity=0)
    share, plain = count // 100, queue.plain

    def tenants(name):
        return plain.using(queue_name=name, tags=["eu"], group=lambda number, text: f"tenant:{number % 1000}")

    yield from enqueue_task_calls(queue, plain.using(run_after=86_400), 0, 20 * share)
    yield from enqueue_task_calls(queue, tenants("webhooks"), 0, 20 * share)
    yield from enqueue_task_calls(queue, tenants("mail"), 0, 2 * share)
    _finish("mail", failing=True)
    for number in range(LARGE_JOBS):
        yield queue.sleep_once.using(queue_name="mail").enqueue(number, secrets.token_hex(500_000))
    _finish("mail", failing=True)
    yield queue.enqueue_batch(plain.prepare(number, TEXT) for number in range(2 * share))
    for _ in range(56):
        yield from enqueue_task_calls(queue, plain, 0, share)
        _finish("default", failing=False)


def _paths():
    from django_eddyq import control

    (batch,), (large, *_) = control.batches(), control.summaries(state="failed")
    lists = [f"state={state}" for state in ("ready", "scheduled", "waiting", "running", "succeeded", "failed")]
    # Each of these filters also for what no job has, which is the longest search.
    filters = ["task=none", "tag=none", "group=tenant:7", "group=none", "error=None", "until=2001-01-01", "queue=mail"]
    lists += ["", f"batch={batch.id}", f"batch={batch.id}&state=failed"]
    lists += [
        f"{state}{each}" for each in filters for state in ("", "state=succeeded&", "state=ready&", "state=failed&")
    ]
    paths = [f"{section}/" for section in ("overview", "queue", "group", "rule", "batch", "schedule", "worker")]
    paths += [
        "job/failures/",
        f"job/{large.id}/",
        f"job/{control.summaries(state='ready')[0].id}/",
        f"batch/{batch.id}/",
    ]
    return [*paths, "job/all/?action=retry&state=failed&tag=eu", *(f"job/?{query}" for query in lists)]


def visit(queue):
    from django.contrib.auth import get_user_model
    from django.core.management import call_command
    from django.db import connection
    from django.test import Client
    from django.test.utils import CaptureQueriesContext

    browser = Client()
    browser.force_login(get_user_model().objects.create_superuser("bench"))
    browser.get("/admin/")
    times, queries = {}, {}
    for path in _paths():
        with CaptureQueriesContext(connection) as captured:
            began = time.monotonic()
            response = browser.get(f"/admin/django_eddyq/{path}")
            times[path], queries[path] = (time.monotonic() - began) * 1e3, len(captured)
        if response.status_code != 200:
            sys.exit(f"{path} answered {response.status_code}.")
        yield response
    began = time.monotonic()
    call_command("eddyq", "stats", stdout=io.StringIO())
    return times, queries, (time.monotonic() - began) * 1e3


def run(trial):
    trial.settings, trial.eddyq = SITE, {"QUEUES": QUEUES, "LIMITS": {"tenant:*": {"CONCURRENCY": 2}}}
    trial.call(fill, count=max(100, trial.scaled(JOBS[trial.contender.store])))
    trial.store.simulate_maintenance()
    trial.store.update_statistics()
    times, queries, stats = trial.call(visit)
    for path in sorted(times, key=times.get)[-6:]:
        print(f"  {times[path]:.0f} ms, {queries[path]} queries: {path}", file=sys.stderr)
    return {
        SLOWEST: max(times.values()),
        "ms, median page": median(times.values()),
        QUERIES: max(queries.values()),
        "ms, eddyq stats": stats,
    }


WORKLOAD = Workload(run, (Target(SLOWEST, at_most=1000), Target("ms, eddyq stats", at_most=1000)), big=True)
