"""`get_start_delay`, which tells a burst worker whether to wait for a queue's jobs."""

import pytest

from django_eddyq.domain.claims import ClaimRequest
from django_eddyq.domain.jobs import JobAttributes
from django_eddyq.domain.limits import NO_RULES, Limit, Rules
from django_eddyq.stores.registry import get_store

pytestmark = pytest.mark.stores("redis")

MINUTELY_LIMIT = Limit(rate=1 / 60)


@pytest.fixture
def claims(store):
    get_store("redis").jobs.enqueue([(JobAttributes("default", "app.task", group="group"), "[[],{}]")] * 2)
    return get_store("redis").claims


def test_it_is_zero_for_a_ready_job_and_none_for_an_empty_queue(claims):
    assert claims.get_start_delay("default", NO_RULES) == 0
    assert claims.get_start_delay("empty", NO_RULES) is None
    assert claims.list_running_jobs() == []


@pytest.mark.parametrize("rules", [Rules(queues={"default": MINUTELY_LIMIT}), Rules(groups={"group": MINUTELY_LIMIT})])
def test_it_is_the_time_until_the_next_token(claims, rules, advance):
    assert len(claims.claim_jobs(ClaimRequest("default", 2, "worker", 1, rules)).rows) == 1
    assert claims.claim_jobs(ClaimRequest("default", 2, "worker", 2, rules)).rows == []
    assert 30 < claims.get_start_delay("default", rules) <= 60
    advance(61)
    assert claims.get_start_delay("default", rules) == 0


def test_it_is_none_while_the_queue_is_at_its_cap(claims):
    rules = Rules(queues={"default": Limit(concurrency=1)})
    claims.claim_jobs(ClaimRequest("default", 2, "worker", 1, rules))
    assert claims.get_start_delay("default", rules) is None
