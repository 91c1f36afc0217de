"""Model-based tests: random operations run on a store and on a memory store, and every result must be equal."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from django_eddyq.domain.claims import CLAIMED_FIELDS, ClaimRequest, StateTransition
from django_eddyq.domain.jobs import FINISHED_STATES, JobAttributes, JobFilter, State, pack_tags
from django_eddyq.domain.limits import Limit, Rules
from django_eddyq.domain.retention import Retention
from django_eddyq.domain.workers import WorkerInfo
from django_eddyq.stores.memory.store import MemoryStore
from django_eddyq.stores.registry import get_store_for_queue
from django_eddyq.testing.clock import adjustable_clock

# A step takes an hour and every deadline falls between two steps, so elapsed real time changes no result.
HOUR_MICROS = 3600 * 10**6
QUEUES = ["default", "Default", "é:b"]
WORKERS = [WorkerInfo(f"w{number}", "host", number, ("default",), 1, 1) for number in range(3)]
TEXTS = ["", "plain", 'quote " slash \\ / %s', "ünï 🎉", "x" * 5000]
TAGS = ["a", "A", "a%", "é"]
TIME_FIELDS = ("enqueued_at", "run_at", "started_at", "finished_at")


class StoreAdapter:
    """Wraps a store so that results are comparable: jobs are identified by creation index, and times are rounded."""

    def __init__(self, store):
        self.store = store
        self.start_time = store.get_time()
        self.ids = []

    def get_ids(self, indexes):
        return [self.ids[index] for index in indexes]

    def normalize_fields(self, fields):
        times = {
            name: round((fields[name] - self.start_time) / HOUR_MICROS * 4) for name in TIME_FIELDS if fields.get(name)
        }
        return {**fields, **times, "id": self.ids.index(str(fields["id"]))}

    def enqueue(self, jobs):
        self.ids += self.store.jobs.enqueue(jobs).ids
        return len(set(self.ids))

    def claim_jobs(self, request):
        return [
            self.normalize_fields(dict(zip(CLAIMED_FIELDS, row, strict=False)))
            for row in self.store.claims.claim_jobs(request).rows
        ]

    def complete_jobs(self, claims, result):
        now = self.store.get_time()
        return self.store.claims.complete_jobs(
            [(self.ids[job], token, now, now + job, result) for job, token, _ in claims]
        )

    def apply_transitions(self, transitions):
        return self.store.claims.apply_transitions(
            [transition._replace(id=self.ids[transition.id]) for transition in transitions]
        )

    def poll_queues(self, queues):
        ready, next_due_delay, _ = self.store.claims.poll_queues(queues)
        return sorted(ready), next_due_delay and round(next_due_delay / 900)

    def list_running_jobs(self, filters):
        return sorted((self.ids.index(job.id), *job[1:]) for job in self.store.claims.list_running_jobs(**filters))

    def find(self, where, limit, before):
        return [self.ids.index(job.id) for job in self.store.jobs.find(where, limit, before and self.ids[before])]

    def get_snapshot(self):
        jobs = sorted(
            (self.normalize_fields(job._asdict()) for job in self.store.jobs.get(self.ids)), key=lambda job: job["id"]
        )
        stats = {
            queue: replace(queue_stats, oldest_ready_age=None if queue_stats.oldest_ready_age is None else "some")
            for queue, queue_stats in self.store.stats.count_jobs_by_state().items()
        }
        return jobs, stats, sorted((info.id, round(age / 900)) for info, age in self.store.leases.list_workers())


class OperationGenerator:
    """Each operation chooses random arguments, and returns a function that applies it to a StoreAdapter."""

    def __init__(self, seed, model):
        self._random = random.Random(seed)
        self._model = model
        self._claims = []  # Stale claims stay in it, to test the fencing tokens.
        self._tokens = iter(range(2**62, 2**63))

    def _choose(self, *choices):
        return self._random.choice(choices)

    def _sample(self, items, max_count=3):
        return self._random.sample(items, min(len(items), self._random.randint(1, max_count)))

    def _sample_recent_claims(self):
        return self._sample(self._claims[-8:], 4)

    def choose_operation(self):
        common = [self.enqueue, self.claim_jobs, self.apply_transitions, self.complete_jobs, self.apply_job_action]
        operation = self._choose(*common * 2, self.promote_jobs, self.prune_jobs, self.read_jobs, self.change_leases)
        return operation.__name__, operation()

    def enqueue(self):
        def create_attributes():
            return JobAttributes(
                self._choose(*QUEUES),
                self._choose("app.a", "app.b"),
                priority=self._choose(0, 0, -100, 5, 100),
                delay=self._choose(0, 0, 0, 5 * HOUR_MICROS // 2, 41 * HOUR_MICROS // 2),
                options=self._choose(*TEXTS[:3]),
                tags=pack_tags(self._sample(TAGS)[1:]),
                metadata=self._choose(*TEXTS),
                keep=self._choose(None, None, 0, 21 * HOUR_MICROS // 2),
            )

        jobs = []
        for _ in range(self._choose(1, 2)):
            attributes = create_attributes()
            jobs += [(attributes, self._choose(*TEXTS[1:])) for _ in range(self._choose(1, 3))]
        return lambda adapter: adapter.enqueue(jobs)

    def claim_jobs(self):
        request = ClaimRequest(
            self._choose(*QUEUES), self._choose(1, 2, 5), self._choose(*WORKERS).id, next(self._tokens)
        )

        def apply(adapter):
            rows = adapter.claim_jobs(request)
            if adapter is self._model:
                self._claims += [(row["id"], request.token, request.queue) for row in rows]
            return rows

        return apply

    def complete_jobs(self):
        claims, result = self._sample_recent_claims(), self._choose(*TEXTS[1:])
        claims = list({claim[0]: claim for claim in claims}.values())
        return lambda adapter: claims and adapter.complete_jobs(claims, result)

    def apply_transitions(self):
        states = State.READY, State.SCHEDULED, State.FAILED, State.CANCELLED
        transitions = [
            StateTransition(
                *claim,
                self._choose(*states),
                3 * HOUR_MICROS // 2,
                self._choose(0, 1),
                self._choose(0, 1),
                self._choose(None, *TEXTS),
            )
            for claim in self._sample_recent_claims()
        ]
        return lambda adapter: transitions and adapter.apply_transitions(transitions)

    def apply_job_action(self):
        action, jobs = self._choose("cancel", "cancel", "retry", "retry", "delete"), range(len(self._model.ids))
        chosen = self._sample(jobs, 4) + [job for job, *_ in self._sample_recent_claims()]
        return lambda adapter: (action, getattr(adapter.store.jobs, action)(adapter.get_ids(chosen)))

    def promote_jobs(self):
        queues = self._sample(QUEUES)
        return lambda adapter: (
            adapter.poll_queues(queues),
            adapter.store.claims.promote_due_jobs(queues),
            adapter.poll_queues(queues),
        )

    def prune_jobs(self):
        retention = Retention(self._choose(None, 5.5 * 3600), self._choose(None, 0, 2))
        rule = self._choose(None, (self._choose(*QUEUES), self._choose(*FINISHED_STATES), retention))
        return lambda adapter: (
            rule,
            adapter.store.maintenance.prune_by_retention(*rule) if rule else adapter.store.maintenance.prune_expired(),
        )

    def read_jobs(self):
        filters = self._choose(
            {},
            {"orphaned": True},
            {"queues": self._sample(QUEUES)},
            {"claims": [token for _, token, _ in self._sample_recent_claims()]},
        )
        where = JobFilter(
            self._choose(None, *QUEUES),
            self._choose(None, "app.a"),
            self._choose((), tuple(self._sample(list(State)))),
            self._choose(None, None, *TAGS),
        )
        limit, before = self._choose(2, 50), self._choose(None, *range(1, len(self._model.ids))[-1:])
        return lambda adapter: (where, adapter.find(where, limit, before), adapter.list_running_jobs(filters))

    def change_leases(self):
        worker, duration = self._choose(*WORKERS), self._choose(0, 30.5 * 3600)
        return self._choose(
            lambda adapter: list(adapter.store.leases.renew_leases([worker]).unknown_worker_ids),
            lambda adapter: adapter.store.leases.delete_lease(worker.id),
            lambda adapter: adapter.store.leases.delete_expired_leases(
                adapter.store.get_time() - 41 * HOUR_MICROS // 2
            ),
            lambda adapter: adapter.store.leases.acquire_leadership(worker.id, duration) or not duration,
        )


@pytest.mark.extended
@pytest.mark.stores(exclude="memory")
@pytest.mark.parametrize("seed", range(3))
def test_a_store_returns_the_same_results_as_the_memory_store(store, advance, seed):
    real, model = StoreAdapter(get_store_for_queue("default")), StoreAdapter(MemoryStore("model", adjustable_clock))
    operations = OperationGenerator(seed, model)
    for step in range(200):
        advance(3600)
        name, apply = operations.choose_operation()
        assert apply(real) == apply(model), f"step {step}: {name}"
        for actual, expected in zip(real.get_snapshot(), model.get_snapshot(), strict=True):
            assert actual == expected, f"after step {step}: {name}"


class LimitScenario:
    """Random operations on groups, limits and keys. Claim order varies by store, so it checks invariants."""

    GROUPS = ("", "a", "A", "b", "c")
    LIMITS = (Limit(), Limit(1), Limit(2), Limit(ordered=True), Limit(2, 1 / 9000, 2), Limit(rate=1 / 5400))
    QUEUES = QUEUES[:2]

    def __init__(self, store, seed):
        self.store, self.ids, self.rules = store, [], Rules()
        self._random = random.Random(seed)
        self._choose = self._random.choice
        self._tokens = iter(range(2**62, 2**63))
        self._claims = {}
        self._full_at = Counter()
        self._held_until = Counter()

    def run_step(self):
        self._choose(
            [self.enqueue, self.claim_jobs, self.end_attempts] * 3 + [self.apply_job_action, self.change_rules]
        )()
        keys = Counter(
            job.key for job in self.list_jobs("scheduled", "ready", "running") if job.key and not job.debounce
        )
        assert max(keys.values(), default=1) == 1

    def list_jobs(self, *states):
        return [job for job in self.store.jobs.get(self.ids) if job.state in states]

    def enqueue(self):
        for _ in range(3):
            key, delay = self._choose(["", "", "", "k1", "k2", "debounced"]), self._choose([0, 0, HOUR_MICROS // 2])
            attributes = JobAttributes(
                self._choose(self.QUEUES), "app.a", self._choose([0, 0, 5]), self._choose(self.GROUPS)
            )
            attributes = attributes._replace(delay=delay, key=key, debounce=key == "debounced")
            self.ids += set(self.store.jobs.enqueue([(attributes, "[]")]).ids) - set(self.ids)

    def change_rules(self):
        groups = {pattern: self._choose(self.LIMITS) for pattern in ("*", "a", "b")}
        queues = {queue: self._choose([Limit(), Limit(), Limit(4)]) for queue in self.QUEUES}
        self.set_rules(Rules(groups, queues, self._random.sample(self.GROUPS[1:], self._choose([0, 1]))))

    def set_rules(self, rules):
        self.rules = rules
        self.store.claims.recheck_blocked_groups(self.QUEUES)

    def claim_jobs(self):
        self.store.claims.promote_due_jobs(self.QUEUES)
        queue, max_count = self._choose(self.QUEUES), self._choose([1, 3, 100])
        for _ in range(50):
            request = ClaimRequest(queue, max_count, "w0", next(self._tokens), self.rules)
            claimed = self.store.claims.claim_jobs(request)
            for job in self.store.jobs.get([row[0] for row in claimed.rows]):
                assert job.id not in self._claims
                assert self._can_start(job, claimed.now), job
                self._claims[job.id] = job._replace(claim=request.token)
                limit = self.rules.of_group(job.group)
                bucket = job.group, limit.rate
                self._full_at[bucket] = max(self._full_at[bucket], claimed.now) + limit.token_interval
            if claimed.rows and max_count < 100:
                return
            if not claimed.has_more:
                break
        assert not claimed.has_more
        unclaimed = [
            job for job in self.list_jobs("ready") if job.queue == queue and not self.rules.of_group(job.group).ordered
        ]
        assert not [job for job in unclaimed if self._can_start(job, claimed.now, tolerance=-HOUR_MICROS // 20)]

    def _can_start(self, job, now, tolerance=HOUR_MICROS // 20):
        limit, running = self.rules.of_group(job.group), self._claims.values()
        next_token = (
            self._full_at[job.group, limit.rate] - (limit.bucket_size - 1) * limit.token_interval if limit.rate else 0
        )
        return (
            not limit.paused
            and max(next_token, self._held_until[job.group]) <= now + tolerance
            and sum(other.group == job.group for other in running) < limit.max_running
            and sum(other.queue == job.queue for other in running) < self.rules.of_queue(job.queue).max_running
        )

    def end_attempts(self, states=(State.SUCCEEDED, State.SUCCEEDED, State.FAILED, State.READY, State.SCHEDULED)):
        for job in list(self._claims.values())[self._choose([0, 1]) :]:
            del self._claims[job.id]
            state, now = self._choose(states), self.store.get_time()
            if state == State.SUCCEEDED:
                assert self.store.claims.complete_jobs([(job.id, job.claim, now, now, "null")]) == 1
                continue
            if hold := self._choose(["", job.group]) if state == State.SCHEDULED else "":
                self._held_until[hold] = now + 5 * HOUR_MICROS // 2
            transition = StateTransition(job.id, job.claim, job.queue, state, 5 * HOUR_MICROS // 2, 1, hold=hold)
            assert self.store.claims.apply_transitions([transition]) == 1

    def apply_job_action(self):
        action = self._choose([self.store.jobs.cancel, self.store.jobs.retry, self.store.jobs.delete])
        action(self._random.sample(self.ids, min(3, len(self.ids))))


@pytest.mark.extended
@pytest.mark.parametrize("seed", range(2))
def test_limits_hold_and_every_job_eventually_runs(store, advance, seed):
    scenario = LimitScenario(get_store_for_queue("default"), seed)
    scenario.change_rules()
    for _ in range(150):
        advance(3600)
        scenario.run_step()

    scenario.set_rules(Rules({"a": Limit(ordered=True)}, dict.fromkeys(scenario.QUEUES, Limit())))
    for _ in range(300):
        if not scenario.list_jobs("scheduled", "ready", "running"):
            break
        advance(3600)
        scenario.claim_jobs()
        scenario.end_attempts([State.SUCCEEDED])
    assert scenario.list_jobs("scheduled", "ready", "running") == []
