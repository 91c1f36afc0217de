"""Values that only a task declared with Django's @task can return."""

import math

from django.test import RequestFactory

from django_eddyq import control, get_job
from django_eddyq.http import job_events
from django_eddyq.testing import drain
from tests.contract.frameworks import tasks
from tests.support.marks import on_sqlite_only
from tests.support.results import wait_for_watchers_to_exit


@tasks.task
def get_ratios(api_key):
    return {7: math.nan, None: -math.inf, "unit": "%"}


@on_sqlite_only
def test_non_finite_numbers_and_non_string_keys_are_sent_as_valid_json(store):
    job = get_job(get_ratios.enqueue("s3cr3t").id)
    drain()
    body = b"".join(job_events(RequestFactory().get("/"), job)).decode()
    assert '"result": {"7": null, "null": null, "unit": "%"}' in body
    assert list(control.details(job.id).result) == [7, None, "unit"]
    wait_for_watchers_to_exit()
