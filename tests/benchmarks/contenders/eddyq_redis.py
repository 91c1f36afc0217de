"""eddyq on Redis, at its default settings. The project's database, and so the outbox, is on PostgreSQL."""

from tests.benchmarks.contenders.eddyq import *  # noqa: F403  The same tasks and calls: only the settings differ.

SPEC = {
    "store": "redis",
    "django": {"INSTALLED_APPS": ["django_eddyq"]},
    "worker": ["runworkers", "--processes", "1"],
    "unfinished": """
        local function size(name) return redis.call('ZCARD', '{eddyq}:' .. name) end
        return size('ids') - size('ended:succeeded:default') - size('scheduled:default')
    """,
    "succeeded": "return redis.call('ZCARD', '{eddyq}:ended:succeeded:default')",
    "kinds": ("def", "async", "orm", "sleep", "async-sleep"),
}
