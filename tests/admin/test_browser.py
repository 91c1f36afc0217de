"""Each page and action in Chromium, under a strict Content-Security-Policy."""

import re

import pytest

from django_eddyq import Workers, control, enqueue_batch, enqueue_many, get_job
from django_eddyq.domain.limits import Limit
from django_eddyq.testing import drain
from tests.admin import sample_data
from tests.admin.client import list_log_entries
from tests.admin.tasks import fail_permanently, report_progress
from tests.support.browser import expect
from tests.support.marks import on_postgres_and_redis, on_sqlite_only
from tests.support.waiting import wait_until
from tests.testapp.tasks import echo, fail, noop

COUNT_REQUESTS = """
window.requests = window.responses = 0;
const originalFetch = fetch;
window.fetch = (...args) => (requests++, originalFetch(...args).finally(() => responses++));
"""


def click_button(container, text):
    container.locator("#content :is(a, button)" if hasattr(container, "goto") else "a, button").filter(
        has_text=re.compile(rf"^\s*{re.escape(text)}(…| [\d,]+)?\s*$")
    ).click()


def expect_message(page, message):
    expect(page.locator(".messagelist")).to_contain_text(message)


def confirm_action(page, message):
    click_button(page, "Yes, I’m sure")
    expect_message(page, message)


def find_row(page, text):
    return page.locator("#content tbody tr", has_text=text).first


def find_checkbox(page, job):
    return page.get_by_label(f"Select job {job.id}", exact=True)


def get_states(*jobs):
    return [get_job(job.id).state for job in jobs]


@pytest.mark.extended
@on_postgres_and_redis
def test_one_job_and_a_selection(page, open_page):
    failed = enqueue_many(fail_permanently.prepare(f"cause {number}") for number in range(3))
    drain()
    lost, later = sample_data.claim_job(noop.enqueue(), lease=False), echo.using(run_after=3600).enqueue(1)

    open_page("job/")
    page.get_by_label("Job ID").fill(later.id)
    page.keyboard.press("Enter")
    expect(page.locator(".eq-reasons")).to_contain_text("It is due in")
    for button, message, state in [("Run now", "ready to run", "ready"), ("Cancel", "Cancelled 1", "cancelled")]:
        click_button(page, button)
        expect_message(page, message)
        assert get_states(later) == [state]
    click_button(page, "Delete")
    confirm_action(page, "Deleted 1 job.")

    find_row(page, "noop").get_by_role("link").click()
    click_button(page, "Release")
    expect_message(page, "Released 1 job.")
    assert get_states(lost) != ["running"]

    open_page("job/?state=failed")
    expect(page.get_by_role("button", name="Retry")).to_be_disabled()
    find_checkbox(page, failed[0]).check()
    page.keyboard.press("Enter")
    click_button(page, "Retry")
    expect_message(page, "Retried 1 job.")
    assert get_states(*failed) == ["ready", "failed", "failed"]
    page.get_by_label("Select all on this page").check()
    click_button(page, "Delete")
    confirm_action(page, "Deleted 2 jobs.")
    expect(page.locator(".eq-empty")).to_be_visible()


@pytest.mark.extended
@on_postgres_and_redis
def test_all_that_match_over_several_requests(page, open_page, monkeypatch):
    monkeypatch.setattr("django_eddyq.admin.bulk_actions.SECONDS_PER_REQUEST", 0)
    fail.enqueue(), fail_permanently.enqueue("no"), fail_permanently.enqueue("never")
    drain()
    enqueue_many(noop.using(tags=["old"]).prepare() for _ in range(1100))

    open_page("job/failures/")
    click_button(find_row(page, "fail_permanently"), "Retry all")
    expect(page.locator(".eq-note")).to_contain_text("2 jobs match.")
    confirm_action(page, "Retried 2 jobs.")

    open_page("job/")
    page.get_by_label("Tag").fill(" old ")
    click_button(page, "Filter")
    expect(page).to_have_url(re.compile(r"job/\?tag=old$"))
    click_button(page, "Cancel all")
    confirm_action(page, "Cancelled 1100 jobs.")
    stats = control.stats()["default"]
    assert (stats.cancelled, stats.ready, stats.failed) == (1100, 2, 1)
    assert [entry.change_message.partition(".")[0] for entry in list_log_entries()] == [
        "Retried 2 jobs",
        "Cancelled 1100 jobs",
    ]


@pytest.mark.extended
@on_postgres_and_redis
def test_pauses_limits_and_batches(page, open_page):
    batch = enqueue_batch([fail_permanently.prepare("no"), noop.using(run_after=60).prepare()])
    drain()
    echo.using(group="tenant:1").enqueue(1)

    open_page("overview/")
    click_button(find_row(page, "default"), "Pause")
    expect(find_row(page, "default")).to_contain_text("Paused")
    assert control.rules().paused_queues == {"default"}
    open_page("queue/")
    click_button(find_row(page, "default"), "Resume")
    expect_message(page, "Resumed queue")

    open_page("group/")
    click_button(find_row(page, "tenant:1"), "Pause")
    expect_message(page, "Paused group")
    click_button(find_row(page, "tenant:1"), "Set limit")
    page.get_by_label("Rate").fill("100/m")
    click_button(page, "Save")
    expect_message(page, "Set the limit")
    assert control.rules().of_group("tenant:1") == Limit(rate=100 / 60, paused=True)
    for button, message in [("Remove", "Removed the limit"), ("Resume", "Resumed group")]:
        click_button(page, button)
        expect_message(page, message)
    assert not control.rules().has_group_rules
    assert not control.rules().paused_queues

    open_page("batch/")
    click_button(page, batch.id)
    expect(page.locator(".eq-progress")).to_contain_text("1 of 2 ended")
    click_button(page, "Retry the failed")
    confirm_action(page, "Retried 1 job.")
    click_button(page, "Cancel the rest")
    confirm_action(page, "Cancelled 2 jobs.")
    expect(page.locator(".eq-progress")).to_contain_text("2 cancelled")


@pytest.mark.extended
@on_postgres_and_redis
def test_a_schedule_is_added_run_paused_edited_and_deleted(page, open_page):
    open_page("schedule/add/")
    page.get_by_label("Name:").fill("nightly")
    page.get_by_label("Task:").select_option(echo.stored_name)
    page.get_by_label("Arguments:", exact=True).fill('["report"]')
    page.get_by_label("Time zone").fill("Asia/Tokyo")
    page.get_by_label("Cron").fill("0 3 * * mon")
    expect(page.locator(".eq-runs li")).to_have_text([re.compile(r"Mon, .* 03:00:00 JST")] * 5)
    click_button(page, "Save")
    click_button(page, "nightly")
    for button, message in [("Run now", "Enqueued a job"), ("Pause", "Paused sch"), ("Resume", "Resumed sch")]:
        click_button(page, button)
        expect_message(page, message)
        assert control.schedules()[0].paused == (button == "Pause")
    assert [job.return_value for job in drain()] == ["report"]
    click_button(page, "Edit")
    page.get_by_label("Cron").fill("@hourly")
    click_button(page, "Save")
    expect(find_row(page, "nightly")).to_contain_text("0 * * * *")
    click_button(page, "nightly")
    click_button(page, "Delete")
    confirm_action(page, "Deleted schedule")
    assert not control.schedules()


@pytest.mark.extended
@on_postgres_and_redis
def test_a_real_workers_job_progress_and_charts(page, open_page, ledger):
    job = report_progress.enqueue()
    with Workers(threads=2):
        wait_until(lambda: control.details(job.id).progress)
        open_page("worker/")
        expect(find_row(page, "Alive")).to_contain_text("2 threads")
        click_button(page, report_progress.stored_name)
        expect(page.locator(".eq-progress")).to_contain_text("5 of 10 Half way")
        ledger.open_all_gates()
        job.result(timeout=30)
    wait_until(lambda: any(point.succeeded for point in control.activity()))
    for span in ("hour", "day"):
        open_page(f"overview/?span={span}")
        expect(page.locator(".eq-chart").first).to_contain_text("1 succeeded")
        expect(page.locator(".eq-plot rect.eq-succeeded")).to_be_visible()


@pytest.mark.extended
@on_sqlite_only
def test_a_page_refreshes_except_while_rows_are_selected_or_it_is_hidden_or_paused(page, open_page):
    def advance_clock():
        page.clock.run_for(6000)
        wait_until(lambda: page.evaluate("requests === responses"))
        return page.evaluate("requests")

    def assert_refreshes_to(count):
        wait_until(lambda: advance_clock() and page.locator("#content tbody tr").count() == count)
        expect(status_button).to_have_text("Live")

    def assert_does_not_refresh():
        before = page.evaluate("requests")
        noop.enqueue()
        wait_until(lambda: advance_clock() >= 0 and status_button.inner_text() == "Not refreshing")
        page.clock.run_for(60_000)
        assert advance_clock() == before

    first, status_button = noop.enqueue(), page.locator("#eq-refresh")
    page.clock.install()
    page.add_init_script(COUNT_REQUESTS)
    open_page("job/")
    find_checkbox(page, first).check()
    assert_does_not_refresh()
    find_checkbox(page, first).uncheck()
    assert_refreshes_to(2)
    assert find_checkbox(page, first).evaluate("box => box === document.activeElement")
    page.evaluate("Object.defineProperty(document, 'hidden', {value: true, configurable: true})")
    assert_does_not_refresh()
    page.evaluate("delete document.hidden")
    assert_refreshes_to(3)
    status_button.click()
    assert_does_not_refresh()
    status_button.click()
    assert_refreshes_to(4)
    page.context.clear_cookies()
    wait_until(lambda: advance_clock() and "Out of date" in status_button.inner_text())
    assert page.locator("#content tbody tr").count() == 4


@pytest.mark.extended
@on_sqlite_only
def test_no_page_is_wider_than_a_phone(page, open_page):
    sample = sample_data.create_sample()
    fail_permanently.using(group="g" * 200, tags=["t" * 200]).enqueue("m" * 500)
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    for path in [*sample_data.get_read_only_pages(sample), *sample_data.list_form_pages(sample)]:
        assert open_page(path).ok, path
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
