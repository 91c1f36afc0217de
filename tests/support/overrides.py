"""Carrying a test's settings over to the processes that it starts."""

import pickle

from django.conf import UserSettingsHolder, settings


def merge_dicts(base, changes):
    """A copy of ``base`` with ``changes`` applied, to nested dicts too."""
    result = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = merge_dicts(result[key], value) if nested else value
    return result


def export_settings(path, changes):
    """Write every overridden setting to ``path``, and return the environment that makes tests/settings.py read it."""
    names = {"DATABASES", "EDDYQ", "TASKS"}
    holder = settings._wrapped
    while isinstance(holder, UserSettingsHolder):
        names.update(filter(str.isupper, vars(holder)), holder._deleted)
        holder = holder.default_settings
    values = merge_dicts({name: getattr(settings, name) for name in names if hasattr(settings, name)}, changes)
    path.write_bytes(pickle.dumps((values, names - values.keys())))
    return {"DJANGO_SETTINGS_MODULE": "tests.settings", "EDDYQ_TEST_SETTINGS": str(path)}
