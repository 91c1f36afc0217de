"""The permission that each URL requires."""

import re

import pytest
from django.test import Client
from django.urls import resolve

from tests.admin import sample_data
from tests.admin.client import ADMIN_ROOT, AdminClient, list_log_entries
from tests.support.marks import on_sqlite_only

pytestmark = on_sqlite_only
MODELS = ("job", "rule", "batch", "schedule", "worker")
VIEW_PERMISSIONS = [f"view_{model}" for model in MODELS]
VERBS = ("pause", "resume")


@pytest.fixture
def sample(store):
    return sample_data.create_sample()


def list_mutations(sample, superuser):
    """Return the path, the POST data and the required permission of each request that makes a change."""
    job_operation, batch_operation = (
        superuser.get(page).fields["operation"] for page in sample_data.list_form_pages(sample)[0:3:2]
    )
    schedule = {"task": "tests.testapp.tasks.noop", "every": "60", "catch_up": "latest"}
    return [
        ("job/act/", {"action": "retry", "id": sample.failed.id}, "change_job"),
        ("job/act/", {"action": "run", "id": sample.scheduled.id}, "change_job"),
        ("job/act/", {"action": "cancel", "id": sample.ready.id}, "change_job"),
        ("job/act/", {"action": "delete", "id": sample.succeeded.id, "confirmed": "yes"}, "delete_job"),
        ("batch/steps/", {"operation": batch_operation}, "change_batch"),
        ("job/steps/", {"operation": job_operation}, "delete_job"),
        *((f"{kind}/{verb}/", {"name": "default"}, "change_rule") for kind in ("queue", "group") for verb in VERBS),
        ("rule/add/", {"pattern": "new", "concurrency": 1}, "change_rule"),
        ("rule/name=tenant_3A*/", {"concurrency": 9}, "change_rule"),
        ("rule/remove/", {"name": "tenant:*"}, "change_rule"),
        *((f"schedule/{verb}/", {"name": "nightly"}, "change_schedule") for verb in (*VERBS, "run")),
        ("schedule/add/", {"name": "new", **schedule}, "add_schedule"),
        ("schedule/name=nightly/edit/", schedule, "change_schedule"),
        ("schedule/name=nightly/delete/", {}, "delete_schedule"),
    ]


def test_these_tests_cover_every_url(sample, superuser):
    from django.contrib import admin

    paths = [
        *sample_data.get_read_only_pages(sample),
        *sample_data.list_form_pages(sample),
        "schedule/preview/",
        *(path for path, *_ in list_mutations(sample, superuser)),
    ]
    sections = [section for model, section in admin.site._registry.items() if model._meta.app_label == "django_eddyq"]
    assert {resolve(ADMIN_ROOT + path.partition("?")[0]).url_name for path in paths} == {
        url.name for section in sections for url in section.urls
    }


def test_staff_without_permission_see_nothing(sample, log_in_staff):
    unprivileged = log_in_staff()
    for path in [
        *sample_data.get_read_only_pages(sample),
        *sample_data.list_form_pages(sample),
        "schedule/preview/",
        f"job/?id={sample.failed.id}",
    ]:
        assert unprivileged.get(path).status == 403, path
    assert "Job queue" not in unprivileged.get("/admin/").text


def test_an_anonymous_user_is_redirected_to_the_login_page(sample, superuser):
    anonymous, before = AdminClient(Client()), sample_data.take_snapshot()
    responses = [
        anonymous.client.get(ADMIN_ROOT + path)
        for path in [*sample_data.get_read_only_pages(sample), *sample_data.list_form_pages(sample)]
    ]
    responses += [anonymous.client.post(ADMIN_ROOT + path, data) for path, data, _ in list_mutations(sample, superuser)]
    assert all(response.url.startswith("/admin/login/") for response in responses)
    assert sample_data.take_snapshot() == before


@pytest.mark.extended
@pytest.mark.parametrize("model", MODELS)
def test_a_view_permission_opens_its_own_pages_and_they_link_to_no_others(sample, log_in_staff, model):
    viewer, links = log_in_staff(f"view_{model}"), set()
    for path, required_model in sample_data.get_read_only_pages(sample).items():
        page = viewer.get(path)
        assert page.status == (200 if required_model == model else 403), path
        links |= {link.partition("?")[0] for link in page.get_values("a", "href") if link.startswith(ADMIN_ROOT)}
        assert model == "job" or "tests.testapp.tasks.noop" not in page.text
    assert {viewer.get(link).status for link in links} == {200}


@pytest.mark.extended
def test_a_viewer_is_offered_nothing_and_changes_nothing(sample, log_in_staff, superuser):
    viewer, before = log_in_staff(*VIEW_PERMISSIONS), sample_data.take_snapshot()
    for path in sample_data.get_read_only_pages(sample):
        assert not re.search(
            r">\s*(Retry|Run now|Run all|Cancel|Delete|Release|Pause|Edit|Add|Remove|Set limit)\b(?! link)",
            viewer.get(path).html,
        )
    for path in sample_data.list_form_pages(sample):
        assert viewer.get(path).status == 403, path
    for path, data, _ in list_mutations(sample, superuser):
        assert viewer.post(path, **data).status == 403, path
    assert sample_data.take_snapshot() == before
    assert not list_log_entries()


@pytest.mark.extended
def test_each_change_needs_its_own_permission_and_is_logged(sample, log_in_staff, superuser):
    mutations = list_mutations(sample, superuser)
    permissions = {permission for *_, permission in mutations}
    clients_with = {permission: log_in_staff(*VIEW_PERMISSIONS, permission) for permission in permissions}
    clients_without = {
        permission: log_in_staff(*VIEW_PERMISSIONS, *permissions - {permission}) for permission in permissions
    }
    for path, data, permission in mutations:
        before, entry_count = sample_data.take_snapshot(), len(list_log_entries())
        assert clients_without[permission].client.post(ADMIN_ROOT + path, data).status_code == 403, path
        assert sample_data.take_snapshot() == before
        assert clients_with[permission].client.post(ADMIN_ROOT + path, data).status_code == 302, path
        # By now no failed job is left for the bulk delete.
        assert sample_data.take_snapshot() != before or path == "job/steps/", path
        assert len(list_log_entries()) == entry_count + 1, path
    urls = [entry.get_admin_url() for entry in list_log_entries()]
    assert {superuser.get(url).status for url in urls if url} <= {200, 404}


def test_changes_need_a_post_with_a_csrf_token(sample, log_in_staff, superuser):
    csrf_client, before = log_in_staff(superuser=True, enforce_csrf_checks=True), sample_data.take_snapshot()
    for path, data, _ in list_mutations(sample, superuser):
        assert csrf_client.post(path, **data).status == 403, path
        assert csrf_client.get(path, **data).status in (200, 405), path
    assert sample_data.take_snapshot() == before


def test_a_confirmation_works_only_where_it_was_given(sample, log_in_staff, superuser):
    before, operation = sample_data.take_snapshot(), superuser.get("job/all/?action=cancel").fields["operation"]
    assert "Start again" in log_in_staff("change_batch").post("batch/steps/", operation=operation).text
    assert "Start again" in superuser.post("job/steps/", operation=operation[:-2]).text
    assert sample_data.take_snapshot() == before


def test_a_user_with_only_add_schedule_is_redirected_to_a_permitted_page(log_in_staff):
    adder = log_in_staff("add_schedule")
    page = adder.submit(adder.get("schedule/add/"), name="new", task="tests.testapp.tasks.noop", every="5m")
    assert page.status == 200
    assert "Added schedule “new”." in page.text


@pytest.mark.parametrize(
    "target", ["https://example.invalid/", "//example.invalid/", "/\\example.invalid", "/a\nb", "x"]
)
def test_next_stays_on_the_site(superuser, target):
    response = superuser.client.post(f"{ADMIN_ROOT}queue/pause/", {"name": "default", "next": target})
    assert response.url == f"{ADMIN_ROOT}queue/"
