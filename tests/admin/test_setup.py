"""The admin in other projects: their own sites, languages, clocks and policies, or no admin at all."""

import re
import subprocess
import sys

import pytest
from django.core import checks
from django.core.management import call_command
from django.template.loader import render_to_string

from django_eddyq.templatetags.eddyq_admin import render_meter
from tests.admin import sample_data
from tests.support.marks import on_sqlite_only


@on_sqlite_only
def test_a_custom_site_has_every_page_and_links_only_to_itself(superuser):
    sample = sample_data.create_sample()
    for path in [*sample_data.get_read_only_pages(sample), *sample_data.list_form_pages(sample)]:
        page = superuser.get(f"/operations/django_eddyq/{path}")
        assert page.status == 200, path
        assert '"/admin/' not in page.html, path
    assert superuser.client.post("/operations/django_eddyq/queue/pause/", {"name": "default"}).url.startswith(
        "/operations/"
    )


def test_registering_and_unregistering():
    from django.contrib.admin import AdminSite

    from django_eddyq.admin import register, unregister

    site = AdminSite(name="spare")
    register(site)
    register(site)
    assert len(site._registry) == 8
    assert not site.check(None)
    unregister(site)
    assert not site._registry


@on_sqlite_only
def test_the_menu_entries_need_no_migration_and_pass_the_checks(superuser):
    call_command("makemigrations", "django_eddyq", check=True, dry_run=True, verbosity=0)
    assert not checks.run_checks(tags=["admin", "models", "urls", "templates"])
    assert "Overview" in superuser.get("/admin/").text


def test_a_project_without_the_admin_never_imports_it():
    program = """
import sys, django
from django.conf import settings
settings.configure(
    INSTALLED_APPS=["django_eddyq"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
    TEMPLATES=[{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}],
)
django.setup()
django.core.management.call_command("check")
django.template.Template("").render(django.template.Context())
assert "django_eddyq.templatetags.eddyq_admin" in sys.modules
assert not {"django_eddyq.admin", "django.contrib.admin.models", "django.contrib.auth.models"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", f"import django.core.management, django.template\n{program}"], check=True)


@on_sqlite_only
@pytest.mark.parametrize("use_tz", [True, False])
def test_pages_render_under_another_locale_and_clock(superuser, settings, use_tz):
    settings.USE_TZ, settings.TIME_ZONE, settings.USE_THOUSAND_SEPARATOR = use_tz, "Asia/Kolkata", True
    sample = sample_data.create_sample()
    superuser.client.cookies["django_language"] = "de"
    for path in [*sample_data.get_read_only_pages(sample), *sample_data.list_form_pages(sample)]:
        page = superuser.get(path)
        assert page.status == 200, path
        shapes = [value for name in ("x", "y", "width", "height") for value in page.get_values("rect", name)]
        assert all(re.fullmatch(r"-?\d+(\.\d+)?%?", value) for value in shapes), path
    assert "process 4242" in superuser.get("worker/").text
    assert "due in 60 min" in superuser.get("job/", state="scheduled").text
    assert "03:00:00 IST" in superuser.get("schedule/name=nightly/").text
    assert "2 jobs match" in superuser.get("job/all/", action="retry").text


@on_sqlite_only
def test_assets_carry_the_nonce_of_a_policy_that_has_one(superuser):
    response = superuser.get("worker/").response
    html = render_to_string(response.template_name, response.context_data | {"csp_nonce": "abc"}, response.wsgi_request)
    assert len(re.findall(r'eddyq/admin\.(?:css|js)"[^>]* nonce="abc"', html)) == 2


def test_a_meter_keeps_its_parts_in_proportion_and_a_tiny_one_visible():
    assert re.findall(r'x="(.*?)%" width="(.*?)%"', render_meter(1000, succeeded=500, failed=1, cancelled=0)) == [
        ("0.0", "50.0"),
        ("50.0", "1.0"),
        ("51.0", "0.0"),
    ]


def test_a_chart_stacks_its_series_under_a_round_axis_maximum():
    from django.utils.timezone import now

    from django_eddyq.admin.charts import Chart, Series, round_up_count

    series = [Series("a", "A", [10, 0], ""), Series("b", "B", [25, None], "")]
    chart = Chart("", "", [now(), now()], series, "{:g}".format, round_up_count)
    assert chart.y_axis_labels == ["40", "20", "0"]
    assert [column.segments for column in chart.columns] == [[("a", "75.00", "25.00"), ("b", "12.50", "62.50")], []]
