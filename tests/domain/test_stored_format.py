"""Pins the bytes of stored format version 1. Before changing an expected value, read docs/stored-format.md."""

import json
from dataclasses import fields, replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from django.apps import apps

from django_eddyq.domain import history, serialization, workers
from django_eddyq.domain.batches import AFTER_BATCH_END, Parent
from django_eddyq.domain.codec import Encoder, decode_value
from django_eddyq.domain.format_version import UnsupportedFormatError
from django_eddyq.domain.history import HistoryRecord, parse_history, serialize_history
from django_eddyq.domain.jobs import JobAttributes, JobRecord, build_job_record, pack_tags
from django_eddyq.domain.outbox import CALLBACK_MARKER
from django_eddyq.domain.serialization import deserialize_job, serialize_job
from django_eddyq.domain.workers import WorkerInfo, WorkerProblem
from tests.support.processes import REPOSITORY_ROOT

ATTRIBUTES = JobAttributes(
    queue="mail",
    task="shop.send",
    priority=-3,
    group="é",
    not_before=5,
    delay=6,
    options='{"timeout":7}',
    tags='\n"eu"\n',
    metadata='{"a":1}',
    keep=0,
    batch="b1",
    after="j8 B9",
    debounce=True,
    key="k",
)
STORED_JOB = (
    r'[{"queue": "mail", "task": "shop.send", "priority": -3, "group": "\u00e9", "not_before": 5, "delay": 6, '
    r'"options": "{\"timeout\":7}", "tags": "\n\"eu\"\n", "metadata": "{\"a\":1}", "keep": 0, "batch": "b1", '
    r'"after": "j8 B9", "debounce": true, "key": "k"}, "[[1],{}]"]'
)

RECORDS = [
    HistoryRecord(
        attempt=1,
        worker="w1",
        started_at=2,
        finished_at=3,
        exception_class_path="builtins.OSError",
        message="first",
        traceback="a\nb",
    ),
    HistoryRecord(None, "", None, 4, "shop.Declined", "é", ""),
]
STORED_HISTORY = (
    'shop.Declined\té\n[[1,"w1",2,3,"builtins.OSError","first","a\\nb"],[null,"",null,4,"shop.Declined","\\u00e9",""]]'
)

WORKER = WorkerInfo(
    id="w1",
    host="h",
    pid=2,
    queues=("a", "b"),
    threads=3,
    async_slots=4,
    problems=(WorkerProblem(code="store_error", subject="hot", detail="refused"),),
)
STORED_WORKER = (
    '{"id": "w1", "host": "h", "pid": 2, "queues": ["a", "b"], "threads": 3, "async_slots": 4, '
    '"problems": [["store_error", "hot", "refused"]]}'
)


@pytest.mark.parametrize(
    ("record_fields", "stored_fields"),
    [
        (JobAttributes._fields, serialization.STORED_KEYS_BY_FIELD),
        (HistoryRecord._fields, history.STORED_FIELDS),
        ([field.name for field in fields(WorkerInfo)], workers.STORED_KEYS_BY_FIELD),
        (WorkerProblem._fields, workers.STORED_PROBLEM_FIELDS),
    ],
    ids=["JobAttributes", "HistoryRecord", "WorkerInfo", "WorkerProblem"],
)
def test_every_field_is_in_its_serializers_table(record_fields, stored_fields):
    assert sorted(record_fields) == sorted(stored_fields)


def test_a_job_has_its_pinned_form():
    assert serialize_job((ATTRIBUTES, "[[1],{}]")) == STORED_JOB
    assert deserialize_job(STORED_JOB) == (ATTRIBUTES, "[[1],{}]")
    assert list(json.loads(STORED_JOB)[0]) == list(serialization.STORED_KEYS_BY_FIELD.values())


def test_omitted_attributes_have_their_pinned_defaults():
    stored = '[{"queue": "q", "task": "t"}, ""]'
    attributes = JobAttributes("q", "t", 0, "", 0, 0, "", "", "", None, "", "", False, "")
    assert serialize_job((attributes, "")) == stored
    assert deserialize_job(stored) == (attributes, "")


def test_only_a_callback_contains_the_callback_marker():
    assert CALLBACK_MARKER in serialize_job((ATTRIBUTES._replace(after=AFTER_BATCH_END), ""))
    assert CALLBACK_MARKER not in serialize_job((ATTRIBUTES, CALLBACK_MARKER))


def test_a_history_has_its_pinned_form():
    assert serialize_history(RECORDS) == STORED_HISTORY
    assert parse_history(STORED_HISTORY) == RECORDS
    assert history.get_latest_error(STORED_HISTORY) == ("shop.Declined", "é")


def test_worker_info_has_its_pinned_form():
    assert WORKER.to_json() == STORED_WORKER
    assert WorkerInfo.from_json(STORED_WORKER) == WORKER


def test_worker_info_of_the_first_release_has_no_problems():
    stored = '{"id": "w1", "host": "h", "pid": 2, "queues": ["a", "b"], "threads": 3, "async_slots": 4}'
    assert WorkerInfo.from_json(stored) == replace(WORKER, problems=())


def test_optional_additions_by_a_newer_release_are_ignored():
    assert deserialize_job(STORED_JOB.replace('{"queue"', '{"new": 1, "queue"'))[0] == ATTRIBUTES
    assert parse_history(STORED_HISTORY.replace('""]]', '"","new"]]')) == RECORDS
    assert WorkerInfo.from_json(STORED_WORKER.replace('"]]}', '", "new"]], "new": 1}')) == WORKER


@pytest.mark.parametrize(
    ("parse", "stored"),
    [
        (deserialize_job, '{"format_version": 2, "job": {}}'),
        (deserialize_job, STORED_JOB.replace('{"queue"', '{"format_version": 2, "queue"')),
        (parse_history, 'builtins.OSError\tfirst\n{"format_version": 2, "records": []}'),
        (WorkerInfo.from_json, STORED_WORKER.replace("{", '{"format_version": 2, ')),
    ],
    ids=["job", "job attributes", "history", "worker info"],
)
def test_a_later_format_version_is_refused(parse, stored):
    with pytest.raises(UnsupportedFormatError, match="format_version=2: this release reads version 1. Upgrade"):
        parse(stored)


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        ([None, True, 1, 1.0, "é", {"a": 1}], '[null,true,1,1.0,"\\u00e9",{"a":1}]'),
        (UUID(int=1), '{"$uuid":"00000000-0000-0000-0000-000000000001"}'),
        (Decimal("1.10"), '{"$decimal":"1.10"}'),
        (
            datetime(2030, 1, 2, 3, 4, tzinfo=ZoneInfo("Europe/Paris")),
            '{"$datetime":["2030-01-02T03:04:00+01:00","Europe/Paris",0]}',
        ),
        (time(3, 4), '{"$time":["03:04:00","",0]}'),
        (date(2030, 1, 2), '{"$date":"2030-01-02"}'),
        (timedelta(1, 2, 3), '{"$timedelta":[1,2,3]}'),
        (b"\xff", '{"$bytes":"/w=="}'),
        ("\ud800", '{"$str":"7aCA"}'),
        ({"$a": 1}, '{"$dict":[["$a",1]]}'),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_has_its_pinned_form(value, stored):
    assert Encoder(1000).encode(value) == stored
    assert decode_value(stored) == value


def test_tags_and_parents_have_their_pinned_forms():
    assert pack_tags(["eu", "é"]) == '\n"eu"\n"\\u00e9"\n'
    parents = [Parent("1", is_batch, has_succeeded) for is_batch in (False, True) for has_succeeded in (False, True)]
    assert list(map(str, parents)) == ["j1", "J1", "b1", "B1"]


def test_build_job_record_puts_each_value_in_its_field():
    copied_fields = ("queue", "task", "priority", "group", "options", "tags", "metadata", "batch", "debounce", "key")
    expected = JobRecord(
        id="1",
        payload="[[],{}]",
        state="waiting",
        enqueued_at=100,
        run_at=106,
        losses=0,
        attempts=0,
        forgiven=None,
        history="",
        **{field: getattr(ATTRIBUTES, field) for field in copied_fields},
    )
    assert build_job_record("1", (ATTRIBUTES, "[[],{}]"), 100) == expected


def test_the_page_describes_every_column():
    page = (REPOSITORY_ROOT / "docs" / "stored-format.md").read_text(encoding="utf-8")
    for model in apps.get_app_config("django_eddyq").get_models():
        table = model._meta.db_table
        section = page.partition(f"### `{table}`\n")[2].partition("\n#")[0]
        assert [field.column for field in model._meta.fields if f"`{field.column}`" not in section] == [], table
