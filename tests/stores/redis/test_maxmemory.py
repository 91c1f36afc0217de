"""A Redis that nears or reaches maxmemory, and what health() says about the server."""

import pytest
from django.db import transaction

from django_eddyq import StoreUnavailable, control, enqueue_many
from django_eddyq.domain.outbox import RELAYED_ID_TTL_SECONDS
from django_eddyq.testing import drain
from tests.testapp.tasks import echo, fail, noop

pytestmark = pytest.mark.stores("redis")

PAYLOAD = "x" * 10_000


@pytest.fixture(autouse=True)
def server(start_redis, use_redis):
    server = start_redis()
    use_redis(URL=server.get_url())
    return server


def set_memory_fraction(server, fraction):
    memory = server.client.info("memory")
    used_bytes = memory["used_memory"] - memory["mem_not_counted_for_evict"]
    server.client.config_set("maxmemory", int(used_bytes / fraction))


def get_problems():
    return {problem.code: problem.status for problem in control.health().reasons if problem.subject == "redis"}


def count_succeeded(queue="default"):
    return control.stats()[queue].succeeded


@pytest.mark.extended
def test_succeeded_jobs_under_the_default_rule_never_block_an_enqueue(server):
    server.client.config_set("maxmemory", "6mb")
    for _ in range(20):
        enqueue_many([echo.prepare(PAYLOAD)] * 30)
        assert len(drain()) == 30
    assert 0 < count_succeeded() < 600


def test_prune_shortens_only_the_default_retention_of_succeeded_jobs(server, configure, advance):
    configure(QUEUES={"explicit": {"RETENTION": 86_400}})
    enqueue_many([echo.prepare(PAYLOAD)] * 50)
    echo.using(queue_name="explicit").enqueue(1)
    echo.using(keep=3600).enqueue(1)
    fail.using(max_attempts=1).enqueue()
    drain(queues=["default", "explicit"])
    set_memory_fraction(server, 0.8)
    assert control.prune() == 0
    advance(120)
    set_memory_fraction(server, 0.5)
    assert control.prune() == 0
    set_memory_fraction(server, 0.8)
    assert control.prune() == 50
    assert (count_succeeded(), count_succeeded("explicit"), control.stats()["default"].failed) == (1, 1, 1)


@pytest.mark.extended
def test_a_full_server_that_lacks_the_library_is_drained_and_pruned(server, workers):
    enqueue_many([echo.prepare(PAYLOAD)] * 300)
    server.client.function_flush("SYNC")
    set_memory_fraction(server, 1.3)
    assert get_problems() == {"store_full": "unhealthy"}
    with pytest.raises(StoreUnavailable, match="memory"):
        noop.enqueue()
    assert len(drain()) == 300
    assert server.client.function_list() == []
    assert control.prune() == 300
    noop.enqueue()
    workers.run_burst()
    assert (count_succeeded(), get_problems()) == (1, {})


def test_without_an_outbox_the_ids_of_keyed_jobs_do_not_accumulate(server, use_redis, advance):
    use_redis(OUTBOX=False)
    with transaction.atomic():
        echo.using(unique=True).enqueue(1)
    control.prune()
    assert server.client.zcard("{eddyq}:relayed") == 1
    advance(2 * RELAYED_ID_TTL_SECONDS)
    control.prune()
    assert server.client.zcard("{eddyq}:relayed") == 0


def test_health_names_a_server_that_is_nearly_full(server):
    enqueue_many([echo.prepare(PAYLOAD)] * 1000)
    assert get_problems() == {}
    set_memory_fraction(server, 0.95)
    assert get_problems() == {"store_full": "degraded"}


def test_health_names_a_full_server_that_denies_info(start_redis, use_redis):
    server = start_redis(acl="~* &* +@all -config -info")
    use_redis(URL=server.get_url())
    assert get_problems() == {}
    server.client.config_set("maxmemory", 1)
    assert get_problems() == {"store_full": "unhealthy"}


def test_health_names_a_missing_append_only_file_without_config(start_redis, use_redis, configure):
    use_redis(URL=start_redis(acl="~* &* +@all -config", settings={"appendonly": "no"}).get_url())
    assert get_problems() == {"no_append_only_file": "degraded"}
    configure(HEALTH={"REQUIRE_AOF": False})
    assert get_problems() == {}
