"""The view that serves the health report."""

from dataclasses import asdict
from typing import Any

from django.http import HttpRequest, HttpResponse, JsonResponse

from django_eddyq import control
from django_eddyq.http.access import build_unauthorized_response, can_monitor, monitoring_view


@monitoring_view
def health_view(request: HttpRequest, *, public: bool = False) -> HttpResponse:
    """Return `control.health()` as JSON, with status 503 if unhealthy. `public=True` shows anyone the status alone."""
    is_permitted = can_monitor(request)
    if not is_permitted and public is not True:
        return build_unauthorized_response()
    health = control.health()
    body: dict[str, Any] = asdict(health) if is_permitted else {"status": health.status}
    return JsonResponse(body, status=503 if health.status == control.Status.UNHEALTHY else 200)
