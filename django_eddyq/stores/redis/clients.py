"""Creates redis-py's clients from a store's settings, and translates their errors."""

from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.exceptions import OutOfMemoryError, RedisClusterException, RedisError
from redis.retry import Retry

from django_eddyq.conf.stores import RedisConfig, SentinelConfig
from django_eddyq.domain.errors import StoreUnavailable
from django_eddyq.stores.redis.errors import ClaimsSuspended, StoreFull

CLIENT_ERRORS = (RedisError, RedisClusterException, OSError)


def create_client(config: RedisConfig, *, is_pool_bounded: bool = True) -> Any:
    """Return a client of a cluster, a Sentinel service or a single server. `is_pool_bounded` applies POOL_SIZE."""
    options: dict[str, Any] = {
        "socket_connect_timeout": config.connect_timeout,
        "socket_timeout": config.response_timeout,
        "max_connections": config.pool_size if is_pool_bounded else 2**31,
        "protocol": 2,
        # With retries, the client would run a call twice if its reply came late.
        "retry": Retry(NoBackoff(), 0),
    }
    if not config.url.startswith("unix:"):
        options["socket_keepalive"] = True
    if config.cluster:
        return redis.RedisCluster.from_url(config.url, **options)
    if config.sentinel:
        return _create_sentinel_client(config.sentinel, config.url, options)
    if not is_pool_bounded:
        return redis.Redis.from_url(config.url, **options)
    pool = redis.BlockingConnectionPool.from_url(config.url, timeout=config.response_timeout, **options)
    return redis.Redis(connection_pool=pool)


def _create_sentinel_client(sentinel: SentinelConfig, url: str, options: dict[str, Any]) -> Any:
    """Return a client of the service's current primary. The host and the port of `url` are ignored."""
    url_options = {name: value for name, value in parse_url(url).items() if name not in ("host", "port")}
    if url_options.pop("connection_class", None) is redis.SSLConnection:
        url_options["ssl"] = True
    primary_options = options | url_options
    sentinel_options = {
        name: value for name, value in primary_options.items() if name.startswith(("socket", "ssl", "retry"))
    }
    sentinels = redis.Sentinel(sentinel.hosts, sentinel_kwargs={**sentinel_options, "password": sentinel.password})
    return sentinels.master_for(sentinel.service, **primary_options)


def translate_error(store_name: str, error: Exception) -> StoreUnavailable:
    """Return the exception to raise for `error`, which is one of CLIENT_ERRORS."""
    message = f"Redis store {store_name!r}: {str(error) or type(error).__name__}"
    if isinstance(error, OutOfMemoryError):
        return StoreFull(message)
    if str(error).startswith("SUSPENDED"):  # SUSPENDED_ERROR in the Lua.
        return ClaimsSuspended(message)
    return StoreUnavailable(message)
