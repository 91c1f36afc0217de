"""Finds the job that crashes its process, by running the suspects in ever smaller groups, each in its own process.

A suspect is a job that has been lost, with its worker, at least ISOLATION_LOSS_THRESHOLD times. A worker claims
suspects like other jobs, but sends their ids to its supervisor instead of running them. The supervisor starts an
`IsolatedProcess` for each group, in which an `IsolatedFetcher` runs it under the same claim and the same lease.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from django_eddyq.domain.claims import ID_INDEX, LOSSES_INDEX, TASK_INDEX
from django_eddyq.domain.transitions import ISOLATION_LOSS_THRESHOLD
from django_eddyq.stores.batching import split_into_batches
from django_eddyq.worker.base.slot_table import JobKey
from django_eddyq.worker.execution.attempt import Attempt

SPLIT_FACTOR = 4  # Each further loss divides the size of a job's group by this.


class SuspectGroup(NamedTuple):
    """The jobs of one claim that run together in one isolated process."""

    store_name: str
    queue: str
    claim_token: int
    job_ids: tuple[str, ...]

    @property
    def job_keys(self) -> set[JobKey]:
        return {(job_id, self.claim_token) for job_id in self.job_ids}


def split_suspects(suspects: Sequence[Attempt], threads: int, async_slots: int) -> list[SuspectGroup]:
    """Divide the `suspects` of one claim into groups. Jobs share a group only if they have the same task and losses."""
    by_task_and_losses = defaultdict(list)
    for attempt in suspects:
        by_task_and_losses[attempt.claimed_row[TASK_INDEX], attempt.claimed_row[LOSSES_INDEX]].append(attempt)
    groups = []
    for (_, losses), attempts in by_task_and_losses.items():
        config, claim = attempts[0].execution_config, attempts[0].claim
        normal_concurrency = config.chunk_size or (async_slots if config.is_async else threads)
        split_count = losses - ISOLATION_LOSS_THRESHOLD + 1
        group_size = normal_concurrency // SPLIT_FACTOR**split_count
        if group_size < 1 or len(attempts) <= SPLIT_FACTOR:
            group_size = 1
        for job_ids in split_into_batches([attempt.claimed_row[ID_INDEX] for attempt in attempts], group_size):
            groups.append(SuspectGroup(claim.store.name, claim.request.queue, claim.token, tuple(job_ids)))
    return groups
