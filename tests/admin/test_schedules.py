"""Adding and editing schedules, and preserving their masked secrets."""

import json
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from django_eddyq import control
from django_eddyq.control.actions.unmasking import unmask_call
from django_eddyq.domain.codec import decode_value
from django_eddyq.domain.masking import MASK, mask_arguments
from django_eddyq.domain.serialization import deserialize_job
from tests.admin.client import ADMIN_ROOT, list_log_entries
from tests.admin.tasks import sign_in, sync
from tests.support.marks import on_sqlite_only
from tests.testapp.tasks import echo, noop

pytestmark = on_sqlite_only
EDIT_PATH = "schedule/name=s/edit/"


def read_schedule():
    (row,) = control.schedules()
    attributes, payload = deserialize_job(row.job)
    return row, attributes, decode_value(payload)


def test_saving_an_unchanged_form_changes_nothing(superuser):
    options = {
        "api_key": "k-123456",
        "price": Decimal("1.50"),
        "at": datetime(2030, 1, 1, tzinfo=UTC),
        "$": {"$a": b"\0"},
    }
    call = sign_in.using(priority=7, tags=["eu"], timeout=9, unique="u").prepare("é\ud800\r\n", "hunter22", options)
    before = vars(control.add_schedule("s", call, every=90.5, catch_up="skip", overlap=False))
    form = superuser.get(EDIT_PATH)
    assert "hunter22" not in form.html
    assert "k-123456" not in form.html
    assert "Saved schedule" in superuser.submit(form).text
    assert vars(read_schedule()[0]) | {"_state": None} == before | {"_state": None}


def test_an_edit_keeps_the_secrets_and_options_that_it_does_not_touch(superuser, configure):
    configure(QUEUES={"mail": {}})
    control.add_schedule("s", sync.using(priority=7).prepare("a", token="t-123456", url="redis://:pw1234@h"), every=60)
    superuser.submit(
        superuser.get(EDIT_PATH), args='["b"]', queue="mail", every="", cron=" 0 3 * * MON ", timezone="europe/paris"
    )
    row, attributes, call = read_schedule()
    assert call == [["b"], {"token": "t-123456", "url": "redis://:pw1234@h"}]
    assert (attributes.priority, attributes.queue, attributes.group) == (7, "mail", "tenant:b")
    assert (row.cron, row.every, row.timezone) == ("0 3 * * mon", None, "Europe/Paris")
    superuser.submit(superuser.get(EDIT_PATH), kwargs='{"token": "n-654321"}')
    assert read_schedule()[2][1] == {"token": "n-654321"}
    assert list_log_entries()[-1].change_message == "Changed: Keyword arguments."


@pytest.mark.parametrize(
    "changes",
    [
        {"kwargs": json.dumps({"note": MASK})},
        {"kwargs": json.dumps({"url": f"redis://:{MASK}@elsewhere"})},
        {"args": json.dumps([MASK])},
        {"task": sign_in.stored_name, "args": json.dumps(["a", MASK]), "kwargs": ""},
    ],
)
def test_a_mask_is_never_stored_or_moved(superuser, changes):
    control.add_schedule("s", sync.prepare("a", token="t-123456", url="redis://:pw1234@h"), every=60)
    before = read_schedule()[1:]
    assert "Type the real value" in superuser.submit(superuser.get(EDIT_PATH), **changes).text
    assert read_schedule()[1:] == before


def test_secrets_in_a_list_follow_their_items_or_are_asked_for_again():
    def edit_items(items, indexes):
        masked = mask_arguments(items, {}, names := ["accounts"] * len(items))
        return unmask_call([masked[0][index] for index in indexes], {}, (*masked, names), (items, {}))[0]

    ann, bob = ({"user": user, "password": f"{user}'s"} for user in ("ann", "bob"))
    assert edit_items([ann, bob], [1]) == [bob]
    assert edit_items([ann, bob], [1, 0]) == [bob, ann]
    ambiguous = [{"key": "a"}, {"key": "b"}]
    assert edit_items(ambiguous, [0, 1]) == ambiguous
    with pytest.raises(ValueError, match="real value"):
        edit_items(ambiguous, [1])


@pytest.mark.extended
def test_bad_values_are_explained_and_nothing_is_saved(superuser):
    form = superuser.get("schedule/add/")
    valid = {"name": "s", "task": echo.stored_name, "args": "[1]", "every": "5m"}
    for changes, message in [
        ({"name": " "}, "This field is required"),
        ({"task": "os.system"}, "Select a valid choice"),
        ({"queue": "nowhere"}, "Select a valid choice"),
        ({"args": "[1"}, "not valid JSON"),
        ({"args": "7"}, "Enter a JSON list"),
        ({"args": "[NaN]"}, "not a finite number"),
        ({"args": "[" * 100_000}, "cannot be read"),
        ({"args": '[{"$decimal": "x"}]'}, "cannot be read"),
        ({"args": json.dumps([MASK])}, "Type the real value"),
        ({"args": ""}, "missing a required argument"),
        ({"task": sync.stored_name, "args": '["\\n"]'}, "control characters"),
        ({"kwargs": "[]"}, "Enter a JSON object"),
        ({"every": ""}, "Give either"),
        ({"cron": "* * * * *"}, "Give either"),
        ({"every": "often"}, "such as 30s"),
        ({"every": "0.001"}, "at least 0.1 seconds"),
        ({"every": "", "cron": "0 0 30 2 *"}, "no such date"),
        ({"timezone": "Europe/Pariss"}, "Did you mean 'Europe/Paris'"),
    ]:
        assert message in superuser.submit(form, **valid | changes).text, changes
    assert not control.schedules()
    superuser.submit(form, **valid | {"every": " 2 Hours "})
    assert read_schedule()[0].every == 7200 * 10**6


def test_adding_never_replaces(superuser):
    control.add_schedule("s", echo.prepare(1), every=60)
    page = superuser.submit(superuser.get("schedule/add/"), name="s", task=noop.stored_name, every="1")
    assert "already a schedule" in page.text
    assert read_schedule()[0].task == echo.stored_name


def test_a_declared_schedule_can_be_paused_and_run_but_not_changed(superuser, configure):
    configure(SCHEDULES={"s": {"TASK": noop.stored_name, "EVERY": 60, "OVERLAP": False}})
    assert "Waiting for a scheduler" in superuser.get("schedule/", q="NOOP").text
    assert (
        "already a schedule"
        in superuser.submit(superuser.get("schedule/add/"), name="s", task=noop.stored_name, every="1").text
    )
    assert "Paused schedule" in superuser.post("schedule/pause/", name="s").text
    assert "Enqueued a job" in superuser.post("schedule/run/", name="s").text
    assert "No job was added" in superuser.post("schedule/run/", name="s").text
    for path in (EDIT_PATH, "schedule/name=s/delete/"):
        assert "Change it there" in superuser.post(path, task=noop.stored_name, every="1", catch_up="all").text
    (row,) = (row for row in control.schedules() if row.name == "s")
    assert (row.paused, row.every) == (True, 60 * 10**6)


def test_any_name_has_a_page(superuser):
    names = ["..", "add", "a/edit/", "a?b#c", "a_2Fb", "100%", "é \\"]
    for name in names:
        control.add_schedule(name, noop.prepare(), every=60)
    links = [
        link
        for link in superuser.get("schedule/").get_values("a", "href")
        if link.startswith(f"{ADMIN_ROOT}schedule/name=")
    ]
    assert set(names) <= {superuser.client.get(link).context["subtitle"] for link in links}


def test_the_list_is_paged(superuser, monkeypatch):
    monkeypatch.setattr("django_eddyq.admin.schedules.PAGE_SIZE", 2)
    for name in ("job-a", "job-b", "job-c"):
        control.add_schedule(name, noop.prepare(), every=60)
    first = superuser.get("schedule/", q="job-")
    second = superuser.get(f"schedule/{first.get_values('a', 'href', rel='next')[0]}")
    assert [set(page.get_values("input", "value", name="name")) for page in (first, second)] == [
        {"job-a", "job-b"},
        {"job-c"},
    ]
