from django.contrib import admin
from django.http import HttpResponse
from django.urls import path

from django_eddyq.admin import register

operations = admin.AdminSite(name="operations")
register(operations)

urlpatterns = [
    path("admin/", admin.site.urls),
    path("operations/", operations.urls),
    path("favicon.ico", lambda request: HttpResponse(status=204)),
]
