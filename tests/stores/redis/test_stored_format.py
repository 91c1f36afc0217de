"""Pins the bytes in Redis, which workers of earlier releases share during a rolling deploy.

A failure here means that the stored format has changed. Restore the format, and do not update the expected values.
"""

import re
from importlib.resources import files

import pytest

from django_eddyq.domain.claims import CLAIMED_FIELDS, ClaimRequest, StateTransition
from django_eddyq.domain.jobs import JobAttributes, JobRecord, State
from django_eddyq.domain.metrics import AttemptCounts
from django_eddyq.stores.clock import Clock, FixedTime
from django_eddyq.stores.redis.library import SHARED_MODULES, get_library
from django_eddyq.stores.redis.unclaimed_runs import deserialize_outcome, serialize_ended_run, serialize_unfinished_run
from django_eddyq.stores.registry import get_store

pytestmark = pytest.mark.stores("redis")

NOW = 1_800_000_000_000_000
TOKEN = 2**62 + 1  # Not exact as a Lua number.
PAYLOAD = "[[1],{}]"

STORED_KEY_NAMES = {
    *("bodies", "states", "done", "ids", "queues", "counts", "waiting:", "scheduled:", "ready:", "ended:", "kept:"),
    *("lanes:", "parked:", "lane_names:", "lanes_of:", "turn", "running", "claims", "claimed", "unsettled"),
    *("gates", "group_running", "stalled", "begun", "holders", "started", "latest:", "aliases", "losers:", "sent:"),
    *("relayed", "batch:", "members:", "batches", "owed", "children:", "watched", "resolving", "unmet", "parents"),
    *("pins", "log:", "items:", "leases", "workers", "leader", "activity:", "owner", "checkpoint", "retained"),
    *("changed", "recovering", "recovery_cursor", "relay_lock", "unclaimed_runs"),
}


class FrozenClock(Clock):
    def get_server_offset(self):
        return FixedTime(NOW)


@pytest.fixture
def redis_store(store, monkeypatch):
    monkeypatch.setattr(get_store("redis"), "clock", FrozenClock())
    return get_store("redis")


@pytest.fixture
def read_field(store):
    return lambda hash_name, field: store.server.client.hget(f"{{eddyq}}:{hash_name}", field)


def test_every_key_is_declared_once_under_its_stored_name():
    source = get_library().source
    table = re.search(r"local KEY_NAMES = \{(.*?)\n\}", source, re.DOTALL)[1]
    stored_names = dict(re.findall(r"^  (\w+) = '(.+?)',", table, re.MULTILINE))
    assert sorted(stored_names.values()) == sorted(STORED_KEY_NAMES)
    assert set(re.findall(r"\bkeys\.(?!lua\b)(\w+)", source)) == stored_names.keys()


def test_every_shared_lua_file_is_loaded():
    directory = files("django_eddyq.stores.redis").joinpath("lua", "shared")
    assert {file.name for file in directory.iterdir()} == {f"{name}.lua" for name in SHARED_MODULES}


def test_a_plain_job_from_enqueue_to_success(redis_store, read_field):
    (job_id,) = redis_store.jobs.enqueue([(JobAttributes("default", "app.task"), PAYLOAD)]).ids
    state = f'0,0,null,0,"","",{NOW},{NOW},"default","ready","",null,null,false,null,"",false,"",false,0,0'
    assert read_field("bodies", job_id) == '"app.task","[[1],{}]","","",""'
    assert read_field("states", job_id) == state

    (row,) = redis_store.claims.claim_jobs(ClaimRequest("default", 1, "worker", TOKEN)).rows
    (record,) = redis_store.jobs.get([job_id])
    assert row == [getattr(record, name) for name in CLAIMED_FIELDS]
    assert read_field("running", job_id) == str(TOKEN)

    redis_store.claims.complete_jobs([(job_id, TOKEN, NOW + 1, NOW + 2, '"result"')])
    assert read_field("done", job_id) == f'{NOW + 1}\t{NOW + 2}\tworker\t"result"'
    assert read_field("states", job_id) == state


def test_every_field_of_a_state_has_its_position(redis_store, read_field):
    attributes = JobAttributes(
        "mail", "app.task", -5, "a/é", not_before=NOW + 7, options="{}", tags='\n"tag"\n', metadata='{"é":1}'
    )._replace(keep=9, batch="batch-id", after="Jdeleted-parent", key="hashed-key")
    payload = "x" * 5000
    (job_id,) = redis_store.jobs.enqueue([(attributes, payload)]).ids
    assert read_field("bodies", job_id) == rf'"app.task","{payload}","{{}}","\n\"tag\"\n","{{\"\u00e9\":1}}"'
    assert read_field("states", job_id) == (
        rf'0,0,null,-5,"a\/é","",{NOW},{NOW + 7},"mail","scheduled","",null,null,false,9,"hashed-key",false,'
        '"batch-id",true,5049,2'
    )

    redis_store.jobs.retry([job_id])
    redis_store.claims.claim_jobs(ClaimRequest("mail", 1, "worker", TOKEN))
    assert read_field("running", job_id) == f"{TOKEN}*"
    redis_store.jobs.cancel([job_id])
    failure = StateTransition(job_id, TOKEN, "mail", State.FAILED, attempts=3, losses=2, history="Error\tmessage\n[]")
    redis_store.claims.apply_transitions([failure])
    assert read_field("states", job_id) == (
        rf'2,3,null,-5,"a\/é","Error\tmessage\n[]",{NOW},{NOW},"mail","failed","worker",{NOW},{NOW},true,9,'
        '"hashed-key",false,"batch-id",true,5049,2'
    )

    redis_store.jobs.retry([job_id])
    assert read_field("states", job_id) == (
        rf'0,3,3,-5,"a\/é","Error\tmessage\n[]",{NOW},{NOW},"mail","ready","worker",{NOW},null,false,9,'
        '"hashed-key",false,"batch-id",true,5049,2'
    )
    body = "app.task", payload, "{}", '\n"tag"\n', '{"é":1}'
    claimed_state = 0, 3, 3, -5, "a/é", "Error\tmessage\n[]", NOW, NOW
    assert redis_store.jobs.get([job_id]) == [
        JobRecord(
            job_id, *body, *claimed_state, "mail", "ready", "worker", None, NOW, key="hashed-key", batch="batch-id"
        )
    ]


@pytest.mark.parametrize(
    ("options", "expected_suffix"),
    [
        ({"keep": 0}, '"ready","",null,null,false,0,"",false,"",false,0,1'),
        ({"key": "key", "debounce": True}, '"scheduled","",null,null,false,null,"key",true,"",false,0,2'),
        ({"after": "held"}, '"waiting","",null,null,false,null,"",false,"",false,0,0'),
    ],
)
def test_options_set_the_initial_state_and_the_decode_level(redis_store, read_field, options, expected_suffix):
    (job_id,) = redis_store.jobs.enqueue([(JobAttributes("default", "app.task", **options), PAYLOAD)]).ids
    assert read_field("states", job_id) == f'0,0,null,0,"","",{NOW},{NOW},"default",{expected_suffix}'


def test_attempt_counts_are_stored_by_counter_and_queue(redis_store, store):
    redis_store.stats.record_attempt_counts({"mail": AttemptCounts(1, 2, 3, 4)})
    expected = {"succeeded\tmail": "1", "failed\tmail": "2", "retried\tmail": "3", "waited_ms\tmail": "4"}
    assert store.server.client.hgetall("{eddyq}:activity:0:0") == expected
    assert redis_store.inspector.get_attempt_counts(60, [NOW // 10**6]) == {(NOW // 10**6, "mail"): (1, 2, 3, 4)}


@pytest.mark.parametrize(
    ("outcome", "expected_field"),
    [
        (("id", 7, 1, 2, "null"), '"success": ["id", 7, 1, 2, "null"]'),
        (
            StateTransition("id", 7, "mail", State.SCHEDULED, 1, 2, 3, "history", "group"),
            '"outcome": ["id", 7, "mail", "scheduled", 1, 2, 3, "history", "group"]',
        ),
    ],
)
def test_an_ended_run_is_stored_with_its_outcome(outcome, expected_field):
    run_json = serialize_ended_run(outcome, "worker")
    assert run_json == f'{{"token": "7", "worker": "worker", {expected_field}}}'
    assert deserialize_outcome(run_json.encode()) == outcome


def test_an_unfinished_run_is_stored_without_an_outcome():
    assert serialize_unfinished_run(7, "worker") == '{"token": "7", "worker": "worker"}'
