"""A worker that serves 50 queues: a backlog spread over all of them, and the pickup of one queue's jobs."""

from dataclasses import replace

from tests.benchmarks.flow import enqueue_task_calls
from tests.benchmarks.measures import beside, pickup
from tests.benchmarks.workload import RATE

QUEUES = ["default", *(f"queue-{number}" for number in range(49))]
SUCCEEDED_IN_REDIS = " + ".join(f"redis.call('ZCARD', '{{eddyq}}:ended:succeeded:{name}')" for name in QUEUES)


def enqueue_in_each(queue, each):
    for index, name in enumerate(QUEUES):
        yield from enqueue_task_calls(queue, queue.plain.using(queue_name=name), index * each, (index + 1) * each)


def measure_drain(trial):
    trial.eddyq["QUEUES"] = QUEUES
    if trial.contender.store == "redis":
        trial.contender = replace(
            trial.contender,
            succeeded=f"return {SUCCEEDED_IN_REDIS}",
            unfinished=f"return redis.call('ZCARD', '{{eddyq}}:ids') - ({SUCCEEDED_IN_REDIS})",
        )
    each = trial.scaled(trial.contender.backlog // len(QUEUES))
    trial.call(enqueue_in_each, each=each)
    return {RATE: trial.drain_prefilled("def", each * len(QUEUES))}


def measure_pickup(trial):
    trial.eddyq["QUEUES"] = QUEUES
    return pickup(trial)


VARIANTS = {"-drain": beside("drain", measure_drain), "-pickup": beside("pickup", measure_pickup)}
