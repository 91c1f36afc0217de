from django.contrib import admin

from example_project.shop.models import Order, Product, Report

admin.site.register(Product, list_display=["name", "tenant", "price", "stock"])
admin.site.register(Order, list_display=["id", "product", "quantity", "total", "status"], list_filter=["status"])
admin.site.register(Report, list_display=["title", "text"])
