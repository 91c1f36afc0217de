"""Undocumented parts of Django's admin. Only `django_eddyq.admin` may import this, since it loads the admin."""

from django.contrib.admin import AdminSite, ModelAdmin
from django.contrib.admin.utils import quote, unquote
from django.utils.http import url_has_allowed_host_and_scheme


def list_model_admins(site: AdminSite) -> list[ModelAdmin]:  # type: ignore[type-arg]
    """Return the ModelAdmin of each model that is registered with `site`."""
    return list(site._registry.values())


def quote_object_id(object_id: str) -> str:
    """Escape `object_id` for an admin URL, as the `admin_urlquote` filter and LogEntry.get_admin_url() do."""
    return quote(object_id)


def unquote_object_id(quoted_id: str) -> str:
    return unquote(quoted_id)


def is_local_path(url: str) -> bool:
    """Return whether `url` is an absolute path that a browser resolves on the current host."""
    return url.startswith("/") and url.isprintable() and url_has_allowed_host_and_scheme(url, None)
