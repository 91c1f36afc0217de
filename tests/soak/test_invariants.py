"""The checker, on made-up ledgers: it must name each kind of violation, and accept only what a fault explains."""

import pytest

from tests.soak.data_loss import infer_erased_records
from tests.soak.evidence import CALLBACK, CHILD, TICK, JobKind, StoredJob, build_evidence, build_tick_key
from tests.soak.invariants import INVARIANTS, check_invariants
from tests.support.ledger import LedgerEntry

KINDS = {
    "plain": JobKind(),
    "atomic": JobKind(atomic=True),
    "delayed": JobKind(delay=60),
    "capped": JobKind(cap=2),
    "throttled": JobKind(rate=0.2, burst=2),
    "unique": JobKind(unique=True),
    "failing": JobKind(ends="failed"),
    "timed out": JobKind(timeout=0.5, ends="failed"),
    "crasher": JobKind(crashes=True, ends="failed"),
    **{role: JobKind(role=role) for role in (CALLBACK, CHILD, TICK)},
}
KEY = "offer.0"
FIRST, SECOND = 101, 102  # The pids of two workers, on the hosts "first" and "second".
RERUN = "job without a fault starts once"
HISTORY = "every interrupted start is in the history"


def entry(event, time, pid=0, /, **data):
    return LedgerEntry(event, pid, 0, time, data)


def run(pid, time, ending="done", key=KEY, seconds=1):
    name = f"{pid}@{time}"
    end = [entry("end", time + seconds, pid, run=name, ending=ending)] if ending else []
    return [entry("start", time, pid, key=key, run=name), *end]


def fault(time, until=None, *, host="first", pid=None, takes_jobs=True, name="fault", **details):
    began = entry("fault", time, number=time, name=name, host=host, pid=pid, takes_jobs=takes_jobs, **details)
    return [began, *([entry("healed", until, number=time)] if until else [])]


def outage(time, until):
    return fault(time, until, host=None, takes_jobs=False)


def clock_step(time, until, seconds=10):
    return fault(time, until, host=None, takes_jobs=False, clock_step=seconds)


def data_loss(time, until, queue="default", *, is_total=True):
    return fault(time, until, host=None, lost_queues=[queue], is_total_loss=is_total)


def cancel(time, until=None, *, key=KEY, is_accepted=True):
    """With ``until``, the cancel is in a transaction that commits then."""
    began = entry("cancel", time, key=key, in_transaction=bool(until))
    return [began, entry("cancel ended", until or time, key=key, is_accepted=is_accepted)]


def succeeded(pid, time, **fields):
    return StoredJob("succeeded", f"{pid}@{time}", pid)._replace(**fields)


def unsuccessful(state, start_count=1, **fields):
    """The record of a job whose history has ``start_count`` starts by the first worker."""
    return StoredJob(state, history_pids=(FIRST,) * start_count)._replace(**fields)


def find_violated_invariants(
    events=(),
    stored=(),
    *,
    kind="plain",
    partitions=(None,),
    commits=True,
    acknowledged=True,
    has_commit_marker=False,
    effects=0,
    extra=(),
):
    """The names of the invariants that a scenario violates.

    It has a job for each of ``partitions``, and an id is a key.
    """
    entries = [
        entry("process", 0, FIRST, host="first"),
        entry("process", 0, SECOND, host="second"),
        entry(
            "offer",
            1,
            offer="offer",
            kinds=[kind] * len(partitions) if isinstance(kind, str) else kind,
            partitions=partitions,
            queue="default",
            commits=commits,
        ),
        *([entry("committed", 2, offer="offer")] if commits and acknowledged else []),
        *sorted(events, key=lambda each: each.time),
    ]
    committed_offers = {"offer"} if has_commit_marker else set()
    accounts = stored.items() if isinstance(stored, dict) else [(KEY, each) for each in stored]
    accounts = [*accounts, *extra]
    evidence = build_evidence(entries, KINDS, committed_offers, accounts, [KEY] * effects, lambda job_id: job_id)
    infer_erased_records(evidence)
    return [name for name, violations in check_invariants(evidence).items() if violations]


def build_scenario(events=(), stored=(), **options):
    return {"events": events, "stored": stored, **options}


def rerun(events, history_pids=(FIRST,), **options):
    """A story that ends with the second worker running the job, long after the first."""
    return build_scenario(events + run(SECOND, 100), [succeeded(SECOND, 100, history_pids=history_pids)], **options)


def build_concurrent_jobs(kind, *times, events=(), partitions=None, history_pids=()):
    """Jobs that the first worker runs for a second from each of ``times``, by default in one partition."""
    starts = {f"offer.{index}": time for index, time in enumerate(times)}
    runs = [each for key, time in starts.items() for each in run(FIRST, time, key=key)]
    stored = {key: succeeded(FIRST, time, history_pids=history_pids) for key, time in starts.items()}
    return build_scenario([*runs, *events], stored, kind=kind, partitions=partitions or ["partition"] * len(times))


def duplicate(leads_to, partitions=("partition", "partition")):
    """A unique job that runs, and a second that is not stored."""
    return build_concurrent_jobs(
        "unique", 10, events=[entry("handles", 1.5, ids={"offer.1": leads_to})], partitions=partitions
    )


def build_dependent_scenario(role, time, *, first="plain", events=(), stored=None, counts=None, copies=1):
    """A job that runs from 10 to 11, and its child or callback, which starts at ``time`` or is cancelled."""
    key = "offer.1"
    events = [entry("awaits", 1.5, key=key, others=[KEY]), *ONCE, *events]
    events += run(FIRST, time, key=key) if time else []
    events += [entry("counts", time, key=key, counts=counts)] if counts else []
    extra = [(key, succeeded(FIRST, time) if time else unsuccessful("cancelled"))] * copies
    return build_scenario(events, [stored or DONE], kind=[first, role], partitions=[None, None], extra=extra)


def build_tick_scenario(*seconds):
    """A schedule that has passed its ticks at 10, 20 and 30 s, and a job for each of ``seconds``."""
    keys = {time: build_tick_key("s", time * 10**6) for time in seconds}
    events = [each for time, key in keys.items() for each in run(FIRST, time, key=key)]
    events.append(entry("ticks", 50, schedule="s", first=10 * 10**6, until=40 * 10**6, every=10 * 10**6))
    return build_scenario(events, partitions=[], extra=[(keys[time], succeeded(FIRST, time)) for time in seconds])


def build_orphan_case(parent_start, last_error):
    """A parent that a data loss erases, and its cancelled child, which is offered at 1 s."""
    events = [entry("awaits", 1.5, key="offer.1", others=[KEY]), *run(FIRST, parent_start), *data_loss(40, 41)]
    stored = {"offer.1": StoredJob("cancelled", last_error=last_error)}
    return build_scenario(events, stored, kind=["plain", CHILD], partitions=[None, None])


MISSING_PARENT = "It waited for job 1, which no longer exists."
ONCE, DONE = run(FIRST, 10), succeeded(FIRST, 10)
POISONED = unsuccessful("failed", 5, claimant_pid=FIRST, losses=((FIRST, 20),) * 5, poisoned=True)
FAILS = {"first": "failing", "stored": unsuccessful("failed")}
RESCUED = {"events": fault(10.5, 30) + run(SECOND, 20), "stored": succeeded(SECOND, 20, history_pids=[FIRST])}
CRASH = run(FIRST, 10, None) + fault(10.1, pid=FIRST, name="crash")
NEIGHBOUR = run(FIRST, 9, None, key="offer.1") + run(SECOND, 20, key="offer.1")
ISOLATED = 103  # The pid of an isolated process on the host "first".
ISOLATED_RUN = [entry("process", 9, ISOLATED, host="first"), *run(ISOLATED, 10)]

BREACHES = {
    "no committed job is lost": {
        "vanished": build_scenario(),
        "vanished after an unacknowledged commit": build_scenario(acknowledged=False, has_commit_marker=True),
        "succeeded without running": build_scenario([], [DONE]),
        "failed": build_scenario(ONCE, [unsuccessful("failed")]),
        "cancelled": build_scenario([], [StoredJob("cancelled")]),
        "cancelled though its parent succeeded": build_dependent_scenario(CHILD, None),
        "succeeded after its timeout": build_scenario(ONCE, [DONE], kind="timed out"),
        "failed for a timeout without running": build_scenario([], [StoredJob("failed")], kind="timed out"),
        "failed for a timeout without running, after a kill": build_scenario(
            fault(5, name="kill_process"), [unsuccessful("failed")], kind="timed out"
        ),
        "cancelled for an erased parent that it had been waiting for": build_orphan_case(20, MISSING_PARENT),
        "cancelled for another reason, with an erased parent": build_orphan_case(1, "The job was cancelled."),
        "unstarted and erased by a data loss": build_scenario(data_loss(5, 6)),
        "running and erased by a data loss": build_scenario(run(FIRST, 10, None) + data_loss(10.5, 12)),
        "awaiting a retry and erased by a data loss": build_scenario(run(FIRST, 10, "planned") + data_loss(20, 21)),
        "vanished after a data loss": build_scenario(ONCE + data_loss(5, 6)),
        "vanished long before a partial data loss": build_scenario(ONCE + data_loss(20, 21, is_total=False)),
        "vanished in another store's data loss": build_scenario(ONCE + data_loss(20, 21, "other")),
        "every holder of a key erased by a data loss": build_scenario(
            data_loss(5, 6), kind="unique", partitions=["partition"]
        ),
        "duplicate of nothing": duplicate(None),
        "duplicate of a job with another key": duplicate(KEY, ["partition", "other"]),
    },
    "no job is stuck": {
        state: build_scenario([], [StoredJob(state)]) for state in ("scheduled", "waiting", "ready", "running")
    },
    "no job is stored twice": {"twice": build_scenario(ONCE, [DONE, DONE])},
    "no rolled back job exists": {
        "ran": build_scenario(ONCE, commits=False),
        "stored": build_scenario([], [StoredJob("ready")], commits=False),
        "ran though its producer died before the commit": build_scenario(ONCE, [DONE], acknowledged=False),
    },
    "no job starts early": {
        "early": build_scenario(ONCE, [DONE], kind="delayed"),
        "by more than a clock step": build_scenario(ONCE + clock_step(5, 20), [DONE], kind="delayed"),
        "before a clock step": build_scenario(ONCE + clock_step(15, 20, 60), [DONE], kind="delayed"),
    },
    RERUN: {
        "no fault": rerun(ONCE),
        "kill of another host": rerun(ONCE + fault(10.5, host="second")),
        "kill of another process": rerun(ONCE + fault(10.5, pid=999)),
        "kill long after the end": rerun(ONCE + fault(50)),
        "kill after the rerun": rerun(run(FIRST, 10, None) + fault(200)),
        "freeze long before the start": rerun(ONCE + fault(3, 4)),
        "outage alone": rerun(ONCE + outage(10.5, 30)),
        "clock step": rerun(run(FIRST, 10, None) + clock_step(10.5, 20)),
        "clock step under an atomic job": rerun(ONCE + clock_step(10.5, 20), kind="atomic", effects=1),
        "killed for a neighbour's timeout": build_scenario(
            run(FIRST, 10, None) + NEIGHBOUR,
            {KEY: unsuccessful("failed"), "offer.1": succeeded(SECOND, 20, history_pids=[FIRST])},
            kind=["timed out", "plain"],
            partitions=[None] * 2,
        ),
        "outcome held up by another job's cancel": build_scenario(
            ONCE + cancel(9, 30, key="offer.1") + fault(25) + run(SECOND, 100),
            {KEY: succeeded(SECOND, 100, history_pids=[FIRST]), "offer.1": StoredJob("cancelled")},
            partitions=[None] * 2,
        ),
        "data loss long after the end": rerun(ONCE + data_loss(50, 51)),
        "running when Redis came back from a data loss": rerun(ONCE + data_loss(10.2, 10.5)),
        "data loss long after a recovery": rerun(ONCE + data_loss(10.2, 10.5) + data_loss(40, 41)),
        "data loss in another store": rerun(ONCE + data_loss(10.5, 12, "other")),
        "database error with no fault": rerun(run(FIRST, 10, "database error")),
        "kill of an earlier process with that pid": rerun(ONCE + fault(3) + [entry("process", 5, FIRST, host="new")]),
    },
    HISTORY: {
        "killed": rerun(run(FIRST, 10, None) + fault(10.5), history_pids=()),
        "interrupted by a shutdown": rerun(run(FIRST, 10, "interrupted") + fault(10.5), history_pids=()),
        "killed before its outcome was stored": rerun(ONCE + fault(11.5), history_pids=()),
        "only another worker's entry": rerun(run(FIRST, 10, None) + fault(10.5), history_pids=[SECOND]),
        "one entry for two starts": rerun(run(FIRST, 10, "planned") + run(FIRST, 20, "planned")),
        "timed out": build_scenario(run(FIRST, 10, "interrupted"), [StoredJob("failed")], kind="timed out"),
        "cancelled": build_scenario(run(FIRST, 10, "interrupted") + cancel(10.5), [StoredJob("cancelled")]),
        "long before a partial data loss": rerun(CRASH + data_loss(200, 201, is_total=False), history_pids=()),
        "killed after a data loss": rerun(data_loss(3, 4) + run(FIRST, 10, None) + fault(10.5), history_pids=()),
    },
    "only a job lost alone fails": {
        "beside another job": build_scenario(
            CRASH + NEIGHBOUR,
            {KEY: POISONED, "offer.1": succeeded(SECOND, 20, history_pids=[FIRST])},
            partitions=[None] * 2,
        ),
    },
    "timeouts and cancels stop their jobs": {
        "timeout": build_scenario(run(FIRST, 10, seconds=12), [unsuccessful("failed")], kind="timed out"),
        "cancel": build_scenario(run(FIRST, 10, seconds=12) + cancel(11), [DONE]),
        "cancel before the start": build_scenario(run(FIRST, 20) + cancel(3), [succeeded(FIRST, 20)]),
        "cancel and a clock step": build_scenario(run(FIRST, 10, seconds=12) + cancel(11) + clock_step(9, 30), [DONE]),
    },
    "every lost worker has a fault": {
        "clock step": build_scenario(ONCE + clock_step(4, 6), [DONE._replace(losses=((SECOND, 5),))]),
        "healthy worker": build_scenario(ONCE, [DONE._replace(losses=((SECOND, 5),))]),
        "poison with no fault": build_scenario([], [POISONED]),
    },
    "atomic effects happen exactly once": {
        "none": build_scenario(ONCE, [DONE], kind="atomic"),
        "two": build_scenario(ONCE, [DONE], kind="atomic", effects=2),
        "one of a failed job": build_scenario(fault(15), [POISONED], kind="atomic", effects=1),
    },
    "no late outcome is accepted": {
        "rescued claim": build_scenario(
            ONCE + fault(10.5, 30) + run(SECOND, 20), [DONE._replace(claimant_pid=SECOND, history_pids=[SECOND])]
        ),
        "suspect claimed on another host": build_scenario(
            ISOLATED_RUN, [succeeded(ISOLATED, 10, claimant_pid=SECOND, is_suspect=True)]
        ),
    },
    "no cap is exceeded": {
        "three at once": build_concurrent_jobs("capped", 10, 10.1, 10.2),
        "in an outage": build_concurrent_jobs("capped", 10, 10.1, 10.2, events=outage(9, 12)),
        "before a kill": build_concurrent_jobs("capped", 10, 10.1, 10.2, events=fault(10.5)),
    },
    "no rate is exceeded": {
        "past the burst": build_concurrent_jobs("throttled", 10, 10.1, 10.2),
        "steadily too fast": build_concurrent_jobs("throttled", *range(10, 50, 4)),
        "more than a burst after a clock step": build_concurrent_jobs(
            "throttled", *range(10, 15), events=clock_step(11.5, 20)
        ),
        "a burst saved up for too long": build_concurrent_jobs("throttled", 10, 100, 100.1, 100.2),
    },
    "no key has two unfinished jobs": {
        "together": build_concurrent_jobs("unique", 10, 10.5),
        "while the first waits for its retry": build_concurrent_jobs(
            "unique", 20, 10, events=run(FIRST, 5, "planned"), history_pids=[FIRST]
        ),
        "even with a fault": build_concurrent_jobs("unique", 10, 10.5, events=fault(9, 12)),
    },
    "one callback per batch": {
        "none": build_dependent_scenario(CALLBACK, None, copies=0),
        "two": build_dependent_scenario(CALLBACK, 12, copies=2),
        "while a member runs": build_dependent_scenario(CALLBACK, 10.5),
        "after a member's void run": build_dependent_scenario(CALLBACK, 12, **RESCUED),
        "before a member is cancelled": build_dependent_scenario(
            CALLBACK, 12, events=cancel(13), stored=unsuccessful("cancelled")
        ),
        "wrong counts": build_dependent_scenario(CALLBACK, 12, counts=[1, 1, 0], **FAILS),
    },
    "never before its parents": {
        "while the parent runs": build_dependent_scenario(CHILD, 10.5),
        "after the parent's void run": build_dependent_scenario(CHILD, 12, **RESCUED),
        "started after a failure, then cancelled": build_dependent_scenario(
            CHILD, None, events=run(FIRST, 12, key="offer.1"), **FAILS
        ),
    },
    "one job per tick": {
        "none": build_tick_scenario(10, 30),
        "two": build_tick_scenario(10, 20, 20, 30),
        "between ticks": build_tick_scenario(10, 20, 25, 30),
        "for a tick that is still to come": build_tick_scenario(10, 20, 30, 40),
    },
    "no process fails by itself": {
        "crash": build_scenario([*ONCE, entry("process error", 20, message="exited with 1")], [DONE])
    },
}

SOUND = {
    "one run": build_scenario(ONCE, [DONE]),
    "one atomic effect": build_scenario(ONCE, [DONE], kind="atomic", effects=1),
    "rollback": build_scenario(commits=False),
    "producer killed before its commit": build_scenario(acknowledged=False),
    "producer killed after its commit": build_scenario(ONCE, [DONE], acknowledged=False, has_commit_marker=True),
    "planned retry": rerun(run(FIRST, 10, "planned")),
    "killed mid-job": rerun(run(FIRST, 10, None) + fault(10.5, pid=FIRST)),
    "killed before the outcome was stored": rerun(ONCE + fault(11.5)),
    "killed holding an outcome through an outage": rerun(ONCE + outage(10.5, 50) + fault(49)),
    "transaction broken by an outage": rerun(ONCE + outage(10.5, 12), kind="atomic", effects=1),
    "frozen just before its start": build_scenario(
        fault(5, 30) + run(SECOND, 10) + run(FIRST, 29), [succeeded(SECOND, 10, history_pids=[FIRST])]
    ),
    "a full cap, and then the next": build_concurrent_jobs("capped", 10, 10.5, 11.2),
    "a cap for each group": build_concurrent_jobs("capped", 10, 10.1, 10.2, partitions=["a", "a", "b"]),
    "over the cap with claims that may be void": build_concurrent_jobs(
        "capped", 10, 10.1, 10.2, events=fault(10.15, 30)
    ),
    "a burst, and then the rate": build_concurrent_jobs("throttled", 10, 10.1, 15, 20),
    "tokens used late after a freeze": build_concurrent_jobs("throttled", 30, 30.1, 30.2, events=fault(10, 29)),
    "a key used again": build_concurrent_jobs("unique", 10, 12),
    "two keys at once": build_concurrent_jobs("unique", 10, 10.5, partitions=["a", "b"]),
    "a duplicate": duplicate(KEY),
    "a callback after its member": build_dependent_scenario(CALLBACK, 12, counts=[1, 1, 0]),
    "a callback after a failed member": build_dependent_scenario(CALLBACK, 12, counts=[1, 0, 1], **FAILS),
    "a child after its rescued parent": build_dependent_scenario(CHILD, 22, **RESCUED),
    "a child cancelled by its parent's failure": build_dependent_scenario(CHILD, None, **FAILS),
    "a child of a finished parent that a data loss erased": build_orphan_case(1, MISSING_PARENT),
    "timed out in a freeze": build_scenario(
        fault(5, 8, name="freeze_host"), [unsuccessful("failed")], kind="timed out"
    ),
    "every tick": build_tick_scenario(10, 20, 30),
    "timed out": build_scenario(run(FIRST, 10, "interrupted", seconds=2), [unsuccessful("failed")], kind="timed out"),
    "cancelled before its start": build_scenario(cancel(5), [StoredJob("cancelled")]),
    "cancelled while running": build_scenario(
        run(FIRST, 10, "interrupted") + cancel(10.5), [unsuccessful("cancelled")]
    ),
    "ended before its cancel committed": build_scenario(run(FIRST, 10, seconds=12) + cancel(11, 20), [DONE]),
    "ran on after a cancel that raised": build_scenario(
        run(FIRST, 10, seconds=12) + cancel(11, is_accepted=False), [DONE]
    ),
    "frozen after its cancel": build_scenario(run(FIRST, 10, seconds=12) + cancel(11) + fault(11.5, 21), [DONE]),
    "killed while its own cancel held up its outcome": rerun(ONCE + cancel(10.5, 30, is_accepted=False) + fault(25)),
    "crashed alone": build_scenario(CRASH, [POISONED], kind="crasher"),
    "killed by a neighbour's crash": rerun(CRASH),
    "a suspect in an isolated process": build_scenario(
        ISOLATED_RUN, [succeeded(ISOLATED, 10, claimant_pid=FIRST, is_suspect=True)]
    ),
    "more starts than a history keeps": build_scenario(
        run(FIRST, 5, "planned") + ONCE, [DONE._replace(is_history_full=True)]
    ),
    "due by a stepped clock": build_scenario(ONCE + clock_step(5, 20, 60), [DONE], kind="delayed"),
    "due by two earlier steps": build_scenario(
        ONCE + clock_step(3, 6, 30) + clock_step(4, 7, 30), [DONE], kind="delayed"
    ),
    "a burst after a clock step": build_concurrent_jobs("throttled", 10, 10.1, 12, 12.1, events=clock_step(11.5, 20)),
    "finished and erased by a data loss": build_scenario(ONCE + data_loss(20, 21)),
    "outcome and history erased by a data loss": rerun(ONCE + data_loss(10.5, 12), history_pids=()),
    "unreported after a data loss, in an outage": rerun(ONCE + data_loss(10.2, 10.5) + outage(11, 20)),
    "finished during a recovery that another data loss interrupted": rerun(
        ONCE + data_loss(10.2, 10.5) + data_loss(40, 41) + [entry("recovered", 50, number=10.2)]
    ),
    "poisoned by faults": build_scenario(fault(15), [POISONED]),
}


@pytest.mark.parametrize(
    ("invariant", "scenario"),
    [
        pytest.param(name, scenario, id=f"{name}: {case}")
        for name in BREACHES
        for case, scenario in BREACHES[name].items()
    ],
)
def test_a_violation_is_reported_under_its_own_invariant(invariant, scenario):
    assert find_violated_invariants(**scenario) == [invariant]


@pytest.mark.parametrize("scenario", SOUND.values(), ids=SOUND)
def test_what_the_promises_allow_is_not_reported(scenario):
    assert find_violated_invariants(**scenario) == []


def test_every_invariant_is_shown_to_catch_something():
    assert BREACHES.keys() == INVARIANTS.keys()


@pytest.mark.parametrize(
    ("members", "killed", "excused"),
    [([KEY, "offer.1"], True, True), ([KEY], True, False), ([KEY, "offer.1"], False, False)],
)
def test_a_frozen_member_of_its_batch_keeps_a_run_at_risk_of_a_later_kill(members, killed, excused):
    events = [entry("awaits", 1.5, key="offer.2", others=members), *ONCE, *run(SECOND, 9, key="offer.1")]
    events += fault(10.5, 30, host="second", name="freeze_host") + (fault(25, 26) if killed else [])
    violations_by_invariant = find_violated_invariants(
        **rerun(events, kind=["plain", "plain", CALLBACK], partitions=[None] * 3)
    )
    assert (RERUN not in violations_by_invariant) == excused
