"""Undocumented parts of django.contrib.auth."""

from typing import Any


def exempt_from_login(view: Any) -> None:
    """Do what `login_not_required` does, without the import that needs django.contrib.auth to be installed."""
    view.login_required = False
