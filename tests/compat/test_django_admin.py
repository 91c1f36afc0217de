import pytest
from django.contrib.admin import AdminSite, ModelAdmin
from django.contrib.admin.templatetags.admin_urls import admin_urlquote

from django_eddyq.compat import django_admin
from django_eddyq.models import Leader


def test_list_model_admins_returns_the_registered_instances():
    site = AdminSite(name="compat")
    assert django_admin.list_model_admins(site) == []
    site.register(Leader, ModelAdmin)
    assert django_admin.list_model_admins(site) == [site.get_model_admin(Leader)]


@pytest.mark.parametrize("object_id", ["a/b", "a_2Fb", "a?b#c:d"])
def test_object_ids_are_quoted_like_the_admins_own(object_id):
    quoted_id = django_admin.quote_object_id(object_id)
    assert quoted_id == admin_urlquote(object_id) != object_id
    assert django_admin.unquote_object_id(quoted_id) == object_id


def test_only_an_absolute_path_is_local():
    assert django_admin.is_local_path("/admin/?page=2")
    for url in ("", "admin/", "https://example.invalid/", "//example.invalid/", "/\\example.invalid", "/a\nb"):
        assert not django_admin.is_local_path(url), url
