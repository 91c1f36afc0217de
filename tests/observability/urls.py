from django.urls import path

from django_eddyq.http import health_view, metrics_view

urlpatterns = [
    path("metrics", metrics_view),
    path("health", health_view),
    path("public", health_view, {"public": True}),
]
