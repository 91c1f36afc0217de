"""Enqueues jobs in transactions that commit or roll back: ``python -m tests.soak.producer NAME SEED KIND...``"""

import itertools
import random
import signal
import sys
import time
from collections import defaultdict, deque
from contextlib import contextmanager, suppress
from functools import cache

import django
from django.db import Error, connection, transaction

from tests.soak.shared_counter import SharedCounter
from tests.support.ledger import record_event


class RollbackSignal(Exception):
    pass


@contextmanager
def roll_back_at_exit():
    with suppress(RollbackSignal), transaction.atomic():
        yield
        raise RollbackSignal


def _get_store_name(queue):
    return get_config().get_queue(queue).store


@cache
def _get_task(kind, queue, partition):
    if KINDS[kind].atomic:
        return TASKS[kind]
    option = "unique" if KINDS[kind].unique else "group"
    return TASKS[kind].using(queue_name=queue, **{option: partition})


class Producer:
    def __init__(self, name, seed, kinds):
        self._random = random.Random(f"{seed} {name}")
        self._offers = (f"{name}.{number}" for number in itertools.count())
        self._kinds = kinds
        self._shares = [KINDS[kind].share for kind in kinds]
        self._should_crash_after_commit = False
        self._is_first = True  # No producer has committed a job yet.
        self._recent_jobs = defaultdict(lambda: deque(maxlen=20))  # For each store, committed jobs to be parents.

    def run(self):
        allowed, committed = SharedCounter("allowed"), SharedCounter("committed")
        signal.signal(signal.SIGUSR1, lambda *_: setattr(self, "_should_crash_after_commit", True))
        print("Ready.")
        while True:
            if (capacity := 20 if self._should_crash_after_commit else allowed.value - committed.value) <= 0:
                time.sleep(0.01)
                continue
            self._is_first = committed.value == 0
            try:
                committed.add(self._run_transaction(capacity))
            except Error:
                connection.close()
                time.sleep(0.1)

    def _run_transaction(self, capacity):
        """Returns how many jobs it committed."""
        draw = self._random.random()
        if draw < 0.1:
            with roll_back_at_exit():
                self._enqueue_random_jobs(capacity, commits=False)
            return 0
        with transaction.atomic():
            if self._should_crash_after_commit:
                transaction.on_commit(lambda: signal.raise_signal(signal.SIGKILL))  # Ahead of the queue's hooks.
            offer, jobs, cancellations = self._enqueue_random_jobs(capacity, commits=True)
            if draw < 0.2:
                with roll_back_at_exit():
                    self._enqueue_random_jobs(capacity, commits=False)
                if transaction.get_rollback():
                    # Django hides a failed return to a savepoint, and then silently rolls everything back.
                    raise Error("The connection was lost inside the savepoint.")
        record_event("committed", offer=offer)
        for key, job in jobs.items():
            if job:
                self._recent_jobs[_get_store_name(job.queue_name)].append((key, job))
        for key, handle in cancellations.items():
            start_cancellation(key, handle)
        return len(jobs)

    def _enqueue_random_jobs(self, capacity, *, commits):
        offer, size = next(self._offers), min(self._random.choice([1, 1, 1, 5, 20, 100]), capacity)
        # One of each kind at first, so that a short run also has the rare ones.
        kinds = self._kinds if self._is_first else self._random.choices(self._kinds, self._shares, k=size)
        # With two stores, only "other" is sure to have a push to miss.
        queue = "other" if self._should_crash_after_commit else self._random.choice(["default", "other"])
        partitions = [self._choose_partition(kind, queue) for kind in kinds]
        record_event("offer", offer=offer, kinds=kinds, partitions=partitions, queue=queue, commits=commits)
        CommitMarker.objects.create(offer=offer)
        keys = [build_job_key(offer, index) for index in range(len(kinds))]
        tasks = [_get_task(kind, queue, partition) for kind, partition in zip(kinds, partitions, strict=True)]
        kinds = dict(zip(keys, kinds, strict=True))
        jobs, batches = self._enqueue(dict(zip(keys, tasks, strict=True)), kinds, queue)
        cancellations = {key: jobs.get(key) or batches[key] for key in keys if KINDS[kinds[key]].is_cancelled}
        if self._random.random() < 0.05:
            time.sleep(0.05)  # So that jobs commit out of order, and behind those that workers have claimed.
        return offer, {key: jobs.get(key) for key in keys}, cancellations

    def _enqueue(self, tasks, kinds, queue):
        """Returns the handles of those that can be parents, and the batch of each member."""
        batches = {}
        callbacks, children, unique, others = [], [], [], []
        for key, kind in kinds.items():
            roleless = unique if KINDS[kind].unique else others
            {CALLBACK: callbacks, CHILD: children}.get(KINDS[kind].role, roleless).append(key)
        for key in callbacks:
            # A batch takes some of the jobs of one store, which is not always its callback's.
            store = _get_store_name(tasks[self._random.choice(others or [key])].queue_name)
            members = [each for each in others if _get_store_name(tasks[each].queue_name) == store][:30]
            others = [each for each in others if each not in members]
            record_event("awaits", key=key, others=members)
            batch = enqueue_batch((tasks[each].prepare(each) for each in members), on_complete=tasks[key].prepare(key))
            batches |= dict.fromkeys(members, batch)
        keys = others + unique
        if len(keys) == 1:
            handles = [tasks[keys[0]].enqueue(keys[0])]
        else:
            handles = enqueue_many(tasks[key].prepare(key) for key in keys)
        jobs = dict(zip(keys, handles, strict=True))
        if unique:
            record_event("handles", ids={key: jobs.pop(key).id for key in unique})
        for key in children:
            # Parents from earlier transactions may finish while this one is open.
            own = [
                (each, job) for each, job in jobs.items() if _get_store_name(job.queue_name) == _get_store_name(queue)
            ]
            known = [*self._recent_jobs[_get_store_name(queue)], *own[-20:]]
            parents = dict(self._random.sample(known, min(len(known), self._random.randint(1, 3))))
            record_event("awaits", key=key, others=list(parents))
            jobs[key] = tasks[key].using(after=list(parents.values())).enqueue(key)
        return jobs, batches

    def _choose_partition(self, kind, queue):
        # Limits and keys hold within a store, so each store has partitions of its own.
        if partitions := KINDS[kind].partitions:
            return f"{kind}:{_get_store_name(queue)}:{self._random.randrange(partitions)}"
        return None


if __name__ == "__main__":
    django.setup()

    from django_eddyq import enqueue_batch, enqueue_many
    from django_eddyq.conf import get_config
    from tests.soak.canceller import start_cancellation
    from tests.soak.evidence import CALLBACK, CHILD, build_job_key
    from tests.soak.models import CommitMarker
    from tests.soak.tasks import KINDS, TASKS

    Producer(sys.argv[1], sys.argv[2], sys.argv[3:]).run()
