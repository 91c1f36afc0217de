"""`manage.py serve`, and the example's live page in Chromium."""

import re
import signal
import socket

import psutil
import pytest
from django.db import connection

from tests.support.browser import expect
from tests.support.waiting import wait_until

pytestmark = pytest.mark.stores("sqlite")

MARKUP = "<img src=x onerror=alert(1)>"
ADD_ANOTHER_USER = """
INSERT INTO auth_user
(id, username, password, first_name, last_name, email, is_superuser, is_staff, is_active, date_joined)
VALUES (99, 'other', '', '', '', '', 0, 0, 1, '2020-01-01')
"""


def query(sql, *parameters):
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters or None)
        return cursor.fetchall()


def stock(names):
    for name in names:
        query("INSERT INTO shop_product (name, tenant, price, stock) VALUES (%s, 'acme', 1, 7)", name)


@pytest.fixture
def serve(store, workers):
    store.add_database("default", migrated=False)
    env = {"DJANGO_SETTINGS_MODULE": None, "REDIS_URL": None, "DATABASE_URL": store.get_url()}
    return lambda *arguments: workers.start_command("serve", *arguments, env=env)


def log_in(page, process, label):
    printed = dict(re.findall(r"^([\w ]+): +(\S+)$", process.wait_until_ready().output, re.MULTILINE))
    page.goto(printed[label])
    page.get_by_label("Username").fill(printed["Username"])
    page.get_by_label("Password").fill(printed["Password"])
    page.get_by_role("button", name="Log in").click()
    return printed


@pytest.mark.extended
def test_serve_prints_a_working_login_makes_traffic_and_leaves_nothing_behind(serve, page):
    process = serve("--port", 0)
    printed = log_in(page, process, "Admin")
    expect(page.get_by_role("button", name="Log out")).to_be_visible()
    assert page.request.get(printed["Shop"] + "static/admin/css/base.css").status == 200
    (listener,) = [each for each in psutil.Process(process.pid).net_connections() if each.status == "LISTEN"]
    assert listener.laddr.ip == "127.0.0.1"
    for evidence in (
        "eddyq_job WHERE state = 'succeeded' AND attempts = 2",
        "eddyq_job WHERE state = 'failed' AND history LIKE '%Traceback%'",
        "eddyq_job WHERE state = 'scheduled'",
        "eddyq_job WHERE state = 'succeeded' AND task LIKE '%send_webhook'",
        "eddyq_job WHERE state = 'succeeded' AND task LIKE '%summarise_import'",
        "eddyq_log WHERE length > 0",
        "eddyq_schedule WHERE name = 'sales-so-far'",
    ):
        wait_until(lambda: query(f"SELECT 1 FROM {evidence}"), message=evidence, interval=0.1)  # noqa: B023

    assert not psutil.Process(process.pid).children()
    process.send_signal(signal.SIGINT)
    assert process.wait() == 0
    assert process.output.endswith("Ctrl-C. To see the logs, run with -v 2.\nStopped.\n")
    assert query("SELECT name FROM eddyq_schedule") == [("nightly-sales",)]
    assert not query("SELECT 1 FROM eddyq_job WHERE state = 'running'")


def test_serve_names_the_cure_for_a_port_in_use(serve):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        process = serve("--port", taken.getsockname()[1])
        assert process.wait() == 1
    assert "Choose another with --port" in process.output


@pytest.mark.extended
def test_the_live_page_streams_shows_progress_and_stops_for_its_owner_only(serve, page):
    process = serve("--port", 0, "--no-traffic")
    log_in(page, process, "Live stream")
    items, status, bar = page.get_by_role("listitem"), page.get_by_role("status"), page.get_by_role("progressbar")
    stop = page.get_by_role("button", name="Stop")

    stock([MARKUP, "Cup"])
    page.get_by_role("button", name="Start").click()
    expect(status).to_have_text("Done.")
    expect(items).to_have_text([f"{MARKUP}: 7", "Cup: 7"])
    assert bar.evaluate("bar => bar.position") == 1

    stock(f"Plate {number}" for number in range(398))
    page.get_by_role("button", name="Start another").click()
    expect(status).to_contain_text("of 400 products counted")
    expect(items.nth(1)).to_have_text("Cup: 7")
    assert 0 < bar.evaluate("bar => bar.position") < 1

    token = {"csrfmiddlewaretoken": page.locator("[name=csrfmiddlewaretoken]").first.input_value()}
    assert page.request.get(page.url + "stop/").status == 405
    assert page.request.post(page.url + "stop/").status == 403
    query(ADD_ANOTHER_USER)
    query("UPDATE shop_stocktake SET owner_id = 99")
    assert page.request.get(page.url).status == 404
    assert page.request.get(page.url + "events/").status == 404
    assert page.request.post(page.url + "stop/", form=token).status == 404
    assert not query("SELECT 1 FROM eddyq_job WHERE cancel_requested")
    query("UPDATE shop_stocktake SET owner_id = 1")

    stop.click()
    expect(status).to_have_text("Stopped.")
    expect(stop).to_be_disabled()
    shown = items.all_inner_texts()
    assert 2 <= len(shown) < 400
    page.reload()
    expect(status).to_have_text("Stopped.")
    expect(items).to_have_text(shown)

    page.context.clear_cookies()
    assert page.request.get(page.url + "events/", max_redirects=0).status == 302
    assert process.stop() == 0
