"""The private and the sparsely documented parts of redis-py that the Redis store uses."""

import pytest
import redis
from hiredis import pack_command
from redis.connection import parse_url

from django_eddyq.compat.redis_py import get_socket

pytestmark = pytest.mark.stores("redis")


def test_a_pooled_connection_has_a_socket_and_sends_a_packed_command(store):
    pool = redis.BlockingConnectionPool.from_url(store.server.get_url())
    connection = pool.get_connection()
    try:
        assert pool.owns_connection(connection)
        assert get_socket(connection).fileno() >= 0
        assert not connection.can_read()
        connection.send_packed_command([pack_command(("ECHO", "text"))])
        assert connection.read_response() == b"text"
    finally:
        connection.disconnect()
    assert get_socket(connection) is None


def test_parse_url_returns_typed_options():
    options = parse_url("rediss://host/2?socket_timeout=1.5")
    assert (options["db"], options["socket_timeout"], options["connection_class"]) == (2, 1.5, redis.SSLConnection)
