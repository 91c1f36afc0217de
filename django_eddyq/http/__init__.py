"""The health and metrics views, and a server-sent events response for a project's own views."""

from django_eddyq.http.events import job_events
from django_eddyq.http.health import health_view
from django_eddyq.http.metrics import metrics_view

__all__ = ["health_view", "job_events", "metrics_view"]
