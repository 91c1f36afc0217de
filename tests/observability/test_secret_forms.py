"""A masked value reappears in no other form, and nowhere that a job is shown."""

import json
import sys

import pytest
from django.test import RequestFactory

from django_eddyq import Workers, control
from django_eddyq.control.actions.unmasking import unmask_call
from django_eddyq.domain.masking import (
    MASK,
    extract_argument_secrets,
    is_secret_name,
    mask_arguments,
    mask_text,
    mask_value,
)
from django_eddyq.http import job_events
from django_eddyq.testing import drain
from tests.management.test_eddyq import run_eddyq_command
from tests.observability.secret_tasks import call_api, stream_keys
from tests.observability.spans import get_tracer_provider
from tests.support.marks import on_sqlite_only
from tests.support.result_fixtures import short_watcher_idle_timeout  # noqa: F401
from tests.support.results import wait_for_watchers_to_exit
from tests.support.waiting import wait_until

SECRET = "s3cr3t-4711"
FORMS = [
    [["Authorization", f"Bearer {SECRET}"], ["Accept", "*/*"]],
    [[b"x-api-key", SECRET.encode()]],
    [{"name": "DB_PASSWORD", "value": SECRET}],
    ["curl", "--token", SECRET],
    {"tokens": {SECRET: "ann"}},
    json.dumps({"auth": SECRET, "n": 1}),
    json.dumps({"credentials": {"user": "]", "list": [SECRET]}, "n": 1}, indent=2),
    json.dumps([["Authorization", SECRET]]),
    json.dumps([{"name": "Cookie", "value": SECRET}]),
    json.dumps({"body": json.dumps({"apiKey": SECRET})}),
    json.dumps({"ssn": SECRET}).encode(),
    repr([(b"authorization", SECRET.encode())]),
    f"https://example.com/maps?key={SECRET}&q=1",
    f"https://example.com/?q=1&amp;X-Amz-Credential={SECRET}",
    f"https://example.com/#sig={SECRET}",
    f"https://ann:{SECRET}@example.com/",
    f"auth={SECRET}&q=1",
    f"GET /\r\nAuthorization: Bearer {SECRET}\r\nAccept: */*",
    f"Customer(card_number='{SECRET}')",
]


@pytest.mark.parametrize("value", FORMS, ids=range(len(FORMS)))
def test_a_labelled_value_is_masked_in_its_argument_and_wherever_it_is_repeated(value):
    assert SECRET not in repr(mask_arguments([value], {}, ["data"]))
    assert mask_text(f"refused {SECRET}", extract_argument_secrets([value], {}, ["data"])) == f"refused {MASK}"


def test_the_text_around_a_labelled_value_is_kept():
    assert mask_text("https://example.com/?key=abc&q=1") == f"https://example.com/?key={MASK}&q=1"
    assert mask_text('{"keys": [1, {"a": "]"}], "n": 1}') == f'{{"keys": {MASK}, "n": 1}}'
    assert mask_text('{"keys": [1,\nnext line') == f'{{"keys": {MASK}\nnext line'
    for text in ('data.get("key", "none")', '{"key": key}', "KeyError: 7", "/?monkey=1&q=2", '["key", "a", "b"]'):
        assert mask_text(text) == text


def test_personal_numbers_are_secret():
    names = (
        "ssn customerSSN social_security_number card_number cardNo credit_card cc_num iban account_number tax_id pin"
    )
    assert [name for name in names.split() if not is_secret_name(name)] == []
    names = "classname card_id account_id span company shipping mapping signal order_number account_notes"
    assert [name for name in names.split() if is_secret_name(name)] == []


def test_a_secret_is_masked_as_a_key_a_number_bytes_and_json():
    secrets = ["abcd", "efgh", "4111 1111 1111 1111", 'é"\\ü']
    value = [{"abcd": 1, "efgh": 2}, 4111111111111111, b"an abcd", json.dumps('é"\\ü'), 7]
    expected = [{MASK: 1, f"{MASK} (2)": 2}, MASK, f"an {MASK}".encode(), f'"{MASK}"', 7]
    assert mask_value(value, secrets=secrets) == expected


def test_an_edited_call_gets_its_masked_keys_and_bytes_back():
    stored = [SECRET, {SECRET: 1, "n": 2}, SECRET.encode()], {}
    names = ["password", "counts", "raw"]
    args, kwargs = mask_arguments(*stored, names, secrets=[SECRET])
    edited = [MASK, {"n": 3, MASK: 4}, MASK.encode()]
    assert unmask_call(edited, {}, (args, kwargs, names), stored)[0] == [SECRET, {"n": 3, SECRET: 4}, SECRET.encode()]
    with pytest.raises(ValueError, match="real value"):
        unmask_call([MASK, {f"{MASK}!": 1}], {}, (args, kwargs, names), stored)


def count_calls(function):
    """Return how many Python and C functions `function` calls."""
    call_count = 0

    def record_call(*args):
        nonlocal call_count
        call_count += 1

    sys.setprofile(record_call)
    try:
        function()
    finally:
        sys.setprofile(None)
    return call_count


def test_the_work_is_linear_in_the_number_of_secrets_and_of_texts():
    def mask_tokens(count):
        tokens = [f"tok_{index:06}/" for index in range(count)]
        assert mask_value(tokens, secrets=tokens) == [MASK] * count

    assert count_calls(lambda: mask_tokens(800)) < 5 * count_calls(lambda: mask_tokens(200))


@pytest.mark.parametrize("padding", ["", "x" * 5000], ids=["small", "large"])
def test_a_group_or_tag_made_from_a_secret_is_masked(store, padding):
    job = call_api.using(tags=[f"for {SECRET}"]).enqueue(SECRET, padding=padding)
    call_api.enqueue("another-secret")
    label = control.groups()[1].name
    control.pause(group=label)
    assert control.rules().paused_groups == {job.group}

    details, groups = control.details(job.id), control.groups()
    assert (details.group, details.tags) == (f"api:{MASK}", [f"for {MASK}"])
    assert f"Group “api:{MASK}” is paused." in [reason.message for reason in details.reasons]
    assert [group.paused for group in groups] == [True, False] and groups[0].name != groups[1].name
    outputs = [
        details,
        list(control.summaries()),
        groups,
        run_eddyq_command("show", job.id),
        run_eddyq_command("jobs", "--json"),
        run_eddyq_command("limit"),
    ]
    assert SECRET not in repr(outputs)

    assert run_eddyq_command("resume", "--group", label).out.startswith(f"Resumed group api:{MASK} #")
    drain()
    assert job.result(0) == {SECRET: "valid", "token": "next-token"}
    details = control.details(job.id)
    assert (details.result, details.progress.message) == ({MASK: "valid", "token": MASK}, f"Using {MASK}")
    wait_for_watchers_to_exit()


def test_a_group_with_only_a_running_job_is_masked(store, ledger):
    job = call_api.enqueue(SECRET, wait=True)
    with Workers(threads=1, scheduler=False):
        wait_until(lambda: control.details(job.id).state == "running")
        groups = control.groups()
        ledger.open_gate()
    assert [group.name.partition(" #")[0] for group in groups] == [f"api:{MASK}"]


@on_sqlite_only
def test_events_carry_the_real_values_like_the_job_handle(store):
    stream = stream_keys.enqueue(SECRET)
    drain()
    events = b"".join(job_events(RequestFactory().get("/"), stream)).decode()
    assert json.dumps({"token": "hello", "echo": f"sent {SECRET}"}) in events
    wait_for_watchers_to_exit()


@on_sqlite_only
def test_a_span_masks_a_group_made_from_a_secret(store, ledger, configure):
    configure(MIDDLEWARE=["tests.observability.spans.TracingMiddleware"])
    call_api.enqueue(SECRET)
    call_api.enqueue(SECRET, fail=True)
    drain()
    get_tracer_provider().force_flush()
    spans = [entry.data for entry in ledger.get_entries("span", name="process default")]
    assert [span["attributes"]["eddyq.group"] for span in spans] == [f"api:{MASK}"] * 2
    assert SECRET not in repr(spans)
