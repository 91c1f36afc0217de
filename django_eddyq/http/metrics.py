"""The view that Prometheus scrapes."""

from django.http import HttpRequest, HttpResponse

from django_eddyq.http.access import build_unauthorized_response, can_monitor, monitoring_view


@monitoring_view
def metrics_view(request: HttpRequest) -> HttpResponse:
    """Return the queues' metrics, in the Prometheus format that the Accept header requests."""
    if not can_monitor(request):
        return build_unauthorized_response()
    # Imported lazily, because projects without the "prometheus" extra also import this package.
    from django_eddyq.observability.prometheus import render_metrics

    body, content_type = render_metrics(request.headers.get("Accept", ""))
    return HttpResponse(body, content_type=content_type)
