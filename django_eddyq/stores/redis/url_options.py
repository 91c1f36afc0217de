"""Validates the query options of a store's URL, which redis-py would pass to each connection unchecked."""

import ssl
from typing import Any
from urllib.parse import parse_qsl, urlencode

from django.core.exceptions import ImproperlyConfigured
from redis.connection import parse_url

from django_eddyq.conf.stores import RedisConfig
from django_eddyq.domain import values

# For other clients of the same URL, such as a cache. Here they would change replies, or run a call twice.
IGNORED_OPTIONS = {
    *("decode_responses", "encoding", "encoding_errors", "legacy_responses", "protocol"),
    *("max_connections", "retry_on_error", "retry_on_timeout", "timeout"),
}
COMMON_OPTIONS = {
    *("client_name", "db", "health_check_interval", "lib_name", "lib_version", "password", "username"),
    *("socket_connect_timeout", "socket_read_size", "socket_timeout"),
}
TLS_OPTIONS = {
    *("ssl_ca_certs", "ssl_ca_data", "ssl_ca_path", "ssl_cert_reqs", "ssl_certfile", "ssl_check_hostname"),
    *("ssl_ciphers", "ssl_exclude_verify_flags", "ssl_include_verify_flags", "ssl_keyfile", "ssl_min_version"),
    *("ssl_ocsp_expected_cert", "ssl_password", "ssl_validate_ocsp", "ssl_validate_ocsp_stapled"),
}
OPTIONS_BY_SCHEME = {
    "unix": COMMON_OPTIONS,
    "redis": {*COMMON_OPTIONS, "socket_keepalive"},
    "rediss": {*COMMON_OPTIONS, "socket_keepalive", *TLS_OPTIONS},
}
POSITIVE_OPTIONS = ("socket_connect_timeout", "socket_read_size", "socket_timeout")


def normalize_url(store_name: str, config: RedisConfig) -> str:
    """Return the URL to give to redis-py. Raise ImproperlyConfigured for an option that cannot work."""
    base_url, _, query = config.url.partition("?")
    options = {name: value for name, value in parse_qsl(query) if name not in IGNORED_OPTIONS}
    if "ssl_cert_reqs" in options:
        options["ssl_cert_reqs"] = options["ssl_cert_reqs"].lower().removeprefix("cert_")
    url = f"{base_url}?{urlencode(options)}" if options else base_url
    try:
        _validate_names(base_url.partition(":")[0], options)
        _validate_values(parse_url(url), config)
    except ValueError as error:
        raise ImproperlyConfigured(f"The URL of the store {store_name!r} is invalid: {error}") from None
    return url


def _validate_names(scheme: str, options: dict[str, str]) -> None:
    supported = OPTIONS_BY_SCHEME[scheme]
    for name in options.keys() - supported:
        if name.startswith("ssl") and scheme != "rediss":
            raise ValueError(f"the option {name!r} is for TLS. Start the URL with rediss://, or remove it.")
        raise ValueError(f"the option {name!r} is not supported. {values.format_suggestion(name, sorted(supported))}")


def _validate_values(options: dict[str, Any], config: RedisConfig) -> None:
    if options.get("ssl_cert_reqs", "required") not in ("none", "optional", "required"):
        raise ValueError('ssl_cert_reqs must be "none", "optional" or "required".')
    database_number = options.get("db", 0)
    if config.cluster and database_number:
        raise ValueError(f"the database number must be 0 with CLUSTER, not {database_number}.")
    if database_number < 0:
        raise ValueError(f"the database number must be 0 or more, not {database_number}.")
    if any(not "!" <= character <= "~" for character in options.get("client_name", "")):
        raise ValueError("client_name must be ASCII, without spaces.")
    for name in POSITIVE_OPTIONS:
        if not options.get(name, 1) > 0:
            raise ValueError(f"{name} must be above 0, not {options[name]}.")


def validate_tls_options(store_name: str, config: RedisConfig) -> None:
    """Raise ImproperlyConfigured if this host cannot use the URL's certificates, ciphers or TLS version."""
    options = parse_url(normalize_url(store_name, config))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    loaders = {
        "ssl_ca_certs": context.load_verify_locations,
        "ssl_ca_data": lambda data: context.load_verify_locations(cadata=data),
        "ssl_certfile": lambda path: context.load_cert_chain(
            path, options.get("ssl_keyfile"), options.get("ssl_password", "")
        ),
        "ssl_ciphers": context.set_ciphers,
        "ssl_min_version": ssl.TLSVersion,
    }
    for name in loaders.keys() & options.keys():
        try:
            loaders[name](options[name])
        except (OSError, ValueError) as error:
            raise ImproperlyConfigured(f"The URL of the store {store_name!r} has an unusable {name}: {error}") from None
