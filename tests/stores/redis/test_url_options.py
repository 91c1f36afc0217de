"""Each option of a store's URL works, or `check` refuses it."""

import re

import pytest
from django.core.checks import run_checks

from django_eddyq import Workers, control, enqueue_batch, pubsub
from tests.stores.redis.test_topologies import assert_everything_works, start_cluster
from tests.support.processes import REPOSITORY_ROOT
from tests.testapp.tasks import echo, fail

pytestmark = pytest.mark.stores("redis")


@pytest.mark.parametrize(
    "query",
    [
        "decode_responses=True",
        "decode_responses=False&encoding=utf-16&protocol=3",
        "timeout=3&retry_on_timeout=true&max_connections=1",
        "client_name=shop&health_check_interval=1&socket_timeout=9&socket_keepalive=false",
    ],
)
def test_an_option_for_another_client_of_the_url_works(store, use_redis, query):
    redis_store = use_redis(URL=f"{store.server.get_url()}?{query}")
    assert run_checks(tags=["eddyq"]) == []
    assert_everything_works(redis_store)


@pytest.mark.parametrize("value", ["CERT_NONE", "none"])
def test_certificate_verification_can_be_turned_off(start_redis, use_redis, value):
    base_url = start_redis(tls=True).get_url().partition("?")[0]
    assert_everything_works(use_redis(URL=f"{base_url}?ssl_cert_reqs={value}"))


@pytest.mark.parametrize(
    ("url", "expected_message"),
    [
        ("redis://:s3cret@host?socket_timeot=1", "socket_timeout"),
        ("redis://:s3cret@host?socket_timeout=soon", "socket_timeout"),
        ("redis://:s3cret@host?socket_timeout=0", "above 0"),
        ("redis://:s3cret@host?ssl_cert_reqs=none", "rediss://"),
        ("redis://:s3cret@host?client_name=a+b", "without spaces"),
        ("rediss://:s3cret@host?ssl_cert_reqs=maybe", '"required"'),
        ("rediss://:s3cret@host?ssl_ca_certs=/absent.pem", "ssl_ca_certs"),
        ("rediss://:s3cret@host?ssl_ciphers=absent", "ssl_ciphers"),
        ("unix:///socket?socket_keepalive=true", "socket_keepalive"),
    ],
)
def test_check_refuses_an_option_that_cannot_work(store, configure, url, expected_message):
    configure(STORES={"redis": {"URL": url}})
    (error,) = run_checks(tags=["eddyq"])
    assert error.is_serious()
    assert expected_message in error.msg
    assert "s3cret" not in error.msg


def test_check_refuses_a_database_number_on_a_cluster(store, configure):
    configure(STORES={"redis": {"URL": "redis://host/2", "CLUSTER": True}})
    (error,) = run_checks(tags=["eddyq"])
    assert "0 with CLUSTER" in error.msg


def read_documented_acl(pattern=r"ACL SETUSER \S+ on >\S+ (.+)"):
    return re.search(pattern, (REPOSITORY_ROOT / "docs/store-reference.md").read_text())[1]


def test_the_documented_acl_works_on_a_cluster(start_redis, use_redis):
    rules = f"{read_documented_acl()} {read_documented_acl('On a cluster, add `(.+?)`')}"
    (node,) = start_cluster(start_redis, [(0, 16383)], acl=rules)
    assert_everything_works(use_redis(URL=node.get_url(), CLUSTER=True))


def test_the_documented_acl_allows_everything(start_redis, use_redis):
    server = start_redis(acl=read_documented_acl())
    assert_everything_works(redis_store := use_redis(URL=server.get_url().removesuffix("/0") + "/1"))
    with Workers():
        calls = [echo.using(unique=True).prepare(1), fail.using(max_attempts=1, group="group").prepare()]
        enqueue_batch(calls, on_complete=echo.prepare(2)).callback().result(timeout=30)
    assert control.delete_all(state="failed") == 1
    assert redis_store.read_server_info().has_append_only_file
    server.client.function_flush()
    server.client.config_set("maxmemory", 1)
    assert control.prune() > 0
    pubsub.publish("topic", 1)
    assert server.client.acl_log() == []
