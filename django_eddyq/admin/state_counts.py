"""The job count of each state, as the overview's tiles and the job list's tabs show it."""

from typing import Any, NamedTuple

from django_eddyq import control
from django_eddyq.domain.jobs import QueueStats, State
from django_eddyq.templatetags.eddyq_admin import STATE_LABELS, format_number


class StateCount(NamedTuple):
    state: str
    label: Any
    number: int
    at_least: bool  # True if `number` is a lower bound.

    @property
    def text(self) -> str:
        return format_number(self.number, self.at_least)


def list_state_counts(stats: QueueStats) -> list[StateCount]:
    return [
        StateCount(state.value, STATE_LABELS[state], getattr(stats, state), state in stats.at_least) for state in State
    ]


def sum_queue_stats(queues: list[control.QueueStatus]) -> QueueStats:
    return sum((queue.stats for queue in queues), QueueStats())
