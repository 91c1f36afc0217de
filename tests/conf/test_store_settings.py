import pytest

from django_eddyq.conf.schema import parse_config

URL = "redis://user:hunter2@cache:6380/3"
SENTINEL = {"SERVICE": "main", "HOSTS": ["a"], "PASSWORD": "hunter2"}


def parse_stores_setting(stores):
    return parse_config({"STORES": stores}, {})


def test_a_url_alone_declares_a_store_with_the_outbox_on():
    config, problems = parse_stores_setting({"hot": URL})
    assert (problems, config.redis["hot"].url, config.redis["hot"].outbox) == ([], URL, True)
    assert config.redis["hot"].address == "redis://cache:6380/3, namespace 'eddyq'"


def test_values_may_be_text_from_the_environment():
    config, problems = parse_stores_setting(
        {"hot": {"url": f" {URL}\n", "OUTBOX": "false", "POOL_SIZE": "7", "NAMESPACE": ""}}
    )
    hot = config.redis["hot"]
    assert (problems, hot.url, hot.outbox, hot.pool_size, hot.namespace) == ([], URL, False, 7, "eddyq")


@pytest.mark.parametrize("hosts", ["a, b:1,[::1]:2", ["a", ("b", 1), "[::1]:2"]])
def test_sentinel_hosts_take_several_forms(hosts):
    config, _ = parse_stores_setting({"hot": {"SENTINEL": {**SENTINEL, "HOSTS": hosts}}})
    assert config.redis["hot"].sentinel.hosts == (("a", 26379), ("b", 1), ("::1", 2))


def test_the_configuration_never_prints_a_password():
    config, _ = parse_stores_setting({"hot": {"URL": URL, "SENTINEL": SENTINEL}})
    assert "hunter2" not in f"{config} {config.redis['hot'].sentinel} {config.redis['hot'].address}"


@pytest.mark.parametrize(
    ("stores", "expected_text"),
    [
        (URL, "must be a dict"),
        ([URL], "must be a dict"),
        ({"hot": [URL]}, "must be a dict"),
        ({"memory": URL}, "unknown key"),
        ({"hot": {}}, 'needs a "URL"'),
        ({"hot": {"ULR": URL}}, "unknown key"),
        ({"hot": "http://:hunter2@cache"}, "must start with redis://"),
        ({"hot": "redis://:hunter2@cache:port"}, "must look like"),
        ({"hot": "redis://:hunter2/x@cache"}, "percent-encoded"),
        ({"hot": "redis://:hunter2#x@cache"}, "percent-encoded"),
        ({"hot": "redis://:12?hunter2@cache"}, "percent-encoded"),
        ({"hot": {"URL": URL, "NAMESPACE": "{a}"}}, "braces"),
        ({"hot": {"URL": URL, "POOL_SIZE": 1}}, "POOL_SIZE"),
        ({"hot": {"URL": URL, "RESPONSE_TIMEOUT": 0}}, "RESPONSE_TIMEOUT"),
        ({"hot": {"URL": URL, "CLUSTER": True, "SENTINEL": SENTINEL}}, "both CLUSTER and SENTINEL"),
        ({"hot": {"SENTINEL": URL}}, "must be a dict"),
        ({"hot": {"SENTINEL": {"PASSWORD": "hunter2"}}}, 'needs "SERVICE" and "HOSTS"'),
        ({"hot": {"SENTINEL": {**SENTINEL, "HOSTS": ["redis://:hunter2@a"]}}}, "host:port"),
        ({"hot": URL, "cold": URL}, "same server and namespace"),
        ({"database": {"URL": URL}}, "takes no settings"),
        ({"memory": {"THREADS": 0}}, "THREADS"),
    ],
)
def test_an_invalid_store_is_reported_without_its_password(stores, expected_text):
    messages = " ".join(f"{problem.message} {problem.hint}" for problem in parse_stores_setting(stores)[1])
    assert expected_text in messages
    assert "hunter2" not in messages
