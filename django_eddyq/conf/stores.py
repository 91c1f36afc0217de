"""Parses EDDYQ["STORES"]. No message quotes a value that may contain a password."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from django_eddyq.conf.parser import SettingsParser, ValueParser, parse_name_list, parse_stripped_name
from django_eddyq.conf.value_parsers import parse_positive_seconds
from django_eddyq.domain import values

DATABASE_STORE_NAME = "database"
MEMORY_STORE_NAME = "memory"
DEFAULT_SENTINEL_PORT = 26379


@dataclass(frozen=True)
class SentinelConfig:
    """The SENTINEL key of a Redis store."""

    service: str  # The name under which the sentinels monitor the primary.
    hosts: tuple[tuple[str, int], ...]  # The host and port of each sentinel.
    password: str | None = field(default=None, repr=False)


@dataclass(frozen=True, repr=False)  # No repr, because `url` may contain a password.
class RedisConfig:
    """The settings of one Redis store."""

    url: str = "redis://"
    namespace: str = "eddyq"  # The prefix and hash tag of every key.
    outbox: bool = True  # Whether an enqueue in a transaction writes an outbox row.
    connect_timeout: float = 2  # Seconds.
    response_timeout: float = 5  # Seconds.
    pool_size: int = 100  # The maximum connections of one process.
    cluster: bool = False
    sentinel: SentinelConfig | None = None

    @property
    def address(self) -> str:
        """The server, database and namespace, without credentials, for use in messages."""
        parts = urlsplit(self.url)
        server = f"sentinel:{self.sentinel.service}" if self.sentinel else parts.netloc.rpartition("@")[2]
        path = parts.path if parts.path.strip("/") else "/0"
        return f"{parts.scheme}://{server}{path}, namespace {self.namespace!r}"


@dataclass(frozen=True)
class MemoryConfig:
    """The settings of the memory store."""

    autostart: bool = True  # Whether the first enqueue starts workers in this process.
    threads: int = 8  # The threads of those workers.


def parse_stores(parser: SettingsParser, raw: Any, path: str) -> dict[str, Any]:
    """Return the `redis` and `memory` fields of Config."""
    redis_stores: dict[str, RedisConfig] = {}
    fields: dict[str, Any] = {"redis": redis_stores}
    sections = parser.build_mapping_parser(_normalize_store_section)(_require_mapping(raw, path), path)
    for name, section in sections.items():
        section_path = f'{path}["{name}"]'
        if name.lower() == MEMORY_STORE_NAME:
            fields["memory"] = _parse_memory_store(parser, section, section_path)
        elif name.lower() == DATABASE_STORE_NAME:
            parser.report_invalid_value(
                f"{section_path} takes no settings.", "It uses the alias that DATABASE_ROUTERS give for writing jobs."
            )
        else:
            redis_stores[name] = _parse_redis_store(parser, section, section_path)
    # A store that has only the default URL has an invalid or missing one, which is reported already.
    addresses = [store.address for store in redis_stores.values() if store.url != RedisConfig.url or store.sentinel]
    if len(set(addresses)) < len(addresses):
        parser.report_invalid_value(
            f"Two stores in {path} have the same server and namespace.", 'Give each its own "NAMESPACE".'
        )
    return fields


def _normalize_store_section(value: Any, path: str) -> Any:
    return {"URL": value} if isinstance(value, str) else _require_mapping(value, path)


def _require_mapping(value: Any, path: str) -> Any:
    # SettingsParser checks this too, but its message quotes the value.
    if value is not None and not isinstance(value, Mapping):
        raise ValueError(f"{path} must be a dict, not a {type(value).__name__}.")
    return value


def _parse_memory_store(parser: SettingsParser, raw: Any, path: str) -> MemoryConfig:
    parsers: dict[str, ValueParser] = {
        "AUTOSTART": values.parse_boolean,
        "THREADS": partial(values.parse_count, maximum=1000),
    }
    return MemoryConfig(**parser.parse_section(raw, path, parsers))


def _parse_redis_store(parser: SettingsParser, raw: Any, path: str) -> RedisConfig:
    parsers: dict[str, ValueParser] = {
        "URL": _parse_url,
        "NAMESPACE": _parse_namespace,
        "OUTBOX": values.parse_boolean,
        "CONNECT_TIMEOUT": parse_positive_seconds,
        "RESPONSE_TIMEOUT": parse_positive_seconds,
        "POOL_SIZE": partial(values.parse_count, minimum=2),
        "CLUSTER": values.parse_boolean,
        "SENTINEL": partial(_parse_sentinel, parser),
    }
    previous_problem_count = len(parser.problems)
    fields = parser.parse_section(raw, path, parsers)
    if "url" not in fields and "sentinel" not in fields and len(parser.problems) == previous_problem_count:
        parser.report_invalid_value(f'{path} needs a "URL".', 'For example "redis://localhost:6379/0".')
    if fields.get("cluster") and "sentinel" in fields:
        parser.report_invalid_value(f"{path} sets both CLUSTER and SENTINEL.", "Keep one.")
    return RedisConfig(**fields)


def _parse_sentinel(parser: SettingsParser, raw: Any, path: str) -> SentinelConfig:
    parsers: dict[str, ValueParser] = {
        "SERVICE": parse_stripped_name,
        "HOSTS": _parse_sentinel_hosts,
        "PASSWORD": lambda value, _: str(value),
    }
    fields = parser.parse_section(_require_mapping(raw, path), path, parsers)
    if not fields.get("service") or not fields.get("hosts"):
        raise ValueError(f'{path} needs "SERVICE" and "HOSTS", as in {{"SERVICE": "main", "HOSTS": ["a:26379"]}}.')
    return SentinelConfig(**fields)


def _parse_sentinel_hosts(value: Any, path: str) -> tuple[tuple[str, int], ...]:
    """Accept a list or comma-separated string of "host", "host:port", "[IPv6]:port" or (host, port)."""
    if re.search("[@/]", str(value)):
        raise ValueError(f'{path} takes host:port pairs, not URLs. A password goes in "PASSWORD".')
    if isinstance(value, list | tuple):
        value = [":".join(map(str, item)) if isinstance(item, list | tuple) else item for item in value]
    hosts = []
    for address in parse_name_list(value, path):
        has_port = re.search(r":[^\]]*$", address)
        host, port = address.rsplit(":", 1) if has_port else (address, str(DEFAULT_SENTINEL_PORT))
        hosts.append((host.strip("[]"), values.parse_count(port, f"A port in {path}", maximum=65535)))
    return tuple(hosts)


def _parse_url(value: Any, path: str) -> str:
    scheme, _, remainder = str(value).strip().partition("://")
    if scheme.lower() not in ("redis", "rediss", "unix"):
        raise ValueError(f"{path} must start with redis://, rediss:// or unix://.")
    url = f"{scheme.lower()}://{remainder}"
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme == "unix" or (parts.port != 0 and re.fullmatch(r"/?\d*/?", parts.path))
    except ValueError:
        is_valid = False
    # An unescaped "#" or "?" in a password would make its remainder the fragment or the query.
    if not is_valid or "#" in url or re.search(r"\?[^=]*@", url):
        raise ValueError(f"{path} must look like redis://user:password@host:6379/0, with the password percent-encoded.")
    return url


def _parse_namespace(value: Any, path: str) -> str:
    namespace = parse_stripped_name(value, path)
    if re.search("[{}]", namespace):
        raise ValueError(f"{path} must not contain braces: it becomes the hash tag of every key.")
    return namespace
