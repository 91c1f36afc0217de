from django.contrib import admin
from django.urls import path

from example_project.shop import stock_views, views

urlpatterns = [
    path("", views.checkout, name="checkout"),
    path("stock/", stock_views.start, name="stock-takes"),
    path("stock/<int:pk>/", stock_views.show, name="stock-take"),
    path("stock/<int:pk>/events/", stock_views.events, name="stock-take-events"),
    path("stock/<int:pk>/stop/", stock_views.stop, name="stock-take-stop"),
    path("admin/", admin.site.urls),
]
