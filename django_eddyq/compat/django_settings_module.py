"""Tells how Django's settings were configured. This module is imported before `django.setup()`."""

from typing import Any

from django.conf import UserSettingsHolder, settings


def uses_settings_module() -> bool:
    """Return True if the settings come from DJANGO_SETTINGS_MODULE, and False if from `settings.configure()`."""
    holder: Any = settings._wrapped
    # Both `configure()` and each `override_settings` add a holder, whose SETTINGS_MODULE is None.
    while isinstance(holder, UserSettingsHolder):
        holder = holder.default_settings
    return hasattr(holder, "SETTINGS_MODULE")
