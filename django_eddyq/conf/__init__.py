"""The EDDYQ setting: parsed, validated and cached until a test overrides it."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed

from django_eddyq.conf.config import Config, QueueConfig
from django_eddyq.conf.parser import SettingsProblem
from django_eddyq.conf.schema import parse_config

__all__ = ["WATCHED_SETTINGS", "Config", "QueueConfig", "cache_per_settings", "get_config", "load_config"]

WATCHED_SETTINGS = {"EDDYQ", "TASKS", "DATABASES", "DATABASE_ROUTERS"}

_cache_clearers: list[Callable[[], None]] = []


def cache_per_settings[F: Callable[..., Any]](function: F) -> F:
    """Cache a function's results until a test overrides a setting that they may depend on."""
    first_results: dict[tuple[Any, ...], Any] = {}

    @cache
    @wraps(function)
    def cached(*args: Any) -> Any:
        # Threads that miss the cache together must get the same object: a second memory store would lose its jobs.
        return first_results.setdefault(args, function(*args))

    _cache_clearers.extend([first_results.clear, cached.cache_clear])
    return cached  # type: ignore[return-value]


def clear_settings_caches(*, setting: str, **kwargs: Any) -> None:
    if setting in WATCHED_SETTINGS:
        for clear in _cache_clearers:
            clear()


setting_changed.connect(clear_settings_caches)


@cache_per_settings
def load_config() -> tuple[Config, list[SettingsProblem]]:
    """Return the valid parts of the settings, and the problems with the rest.

    It does not raise, because task modules must be importable before the system checks can report the problems.
    """
    return parse_config(getattr(settings, "EDDYQ", {}), getattr(settings, "TASKS", {}))


@cache_per_settings
def get_config() -> Config:
    """Return the settings, or raise ImproperlyConfigured with all their problems."""
    config, problems = load_config()
    if problems:
        raise ImproperlyConfigured(" ".join(f"{problem.message} {problem.hint}".strip() for problem in problems))
    return config
