"""Access control for the health and metrics views."""

from collections.abc import Callable
from typing import Any

from django.db import connections, transaction
from django.http import HttpRequest, HttpResponse
from django.utils.crypto import constant_time_compare
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from django_eddyq.compat.django_auth import exempt_from_login
from django_eddyq.conf import get_config
from django_eddyq.contrib.tenants import get_active_tenant

PERMISSION = "django_eddyq.view_job"


def monitoring_view[View: Callable[..., HttpResponse]](view: View) -> View:
    """Limit `view` to GET and HEAD, and exempt it from caching, LoginRequiredMiddleware and ATOMIC_REQUESTS."""
    wrapped: Any = never_cache(require_safe(view))
    exempt_from_login(wrapped)
    # ATOMIC_REQUESTS would fail the request before the view could report that the database is down.
    for alias in connections:
        wrapped = transaction.non_atomic_requests(alias)(wrapped)
    return wrapped  # type: ignore[no-any-return]


def can_monitor(request: HttpRequest) -> bool:
    """Return whether `request` has the MONITORING_TOKEN, or is from a staff user with PERMISSION."""
    # The token is checked first, since that needs no database.
    scheme, _, credentials = request.headers.get("Authorization", "").strip().partition(" ")
    token = get_config().monitoring_token
    if token and scheme.lower() == "bearer" and constant_time_compare(credentials.strip(), token):
        return True
    if get_active_tenant() is not None:  # A tenant's staff must not see the jobs of all tenants.
        return False
    user: Any = getattr(request, "user", None)
    return bool(getattr(user, "is_staff", False) and user.is_active and user.has_perm(PERMISSION))


def build_unauthorized_response() -> HttpResponse:
    return HttpResponse(
        f'Send "Authorization: Bearer" with EDDYQ["MONITORING_TOKEN"], or log in as staff with {PERMISSION}.\n',
        status=401,
        content_type="text/plain; charset=utf-8",
        headers={"WWW-Authenticate": 'Bearer realm="eddyq"'},
    )
