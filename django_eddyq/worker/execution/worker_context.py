"""The state that all the attempts of one worker share."""

from collections import defaultdict
from collections.abc import Callable

from django_eddyq.stores.interfaces import Store
from django_eddyq.tasks.resources import ResourceScope
from django_eddyq.worker.base.diagnostics.problems import RecentProblems
from django_eddyq.worker.reporting.metrics import StoreMetricsCollector
from django_eddyq.worker.reporting.stream_buffer import StreamBuffer


class WorkerContext:
    def __init__(self, publish_stream: Callable[[StreamBuffer], None]) -> None:
        self.publish_stream = publish_stream  # Schedules a call of the buffer's `write_pending_data`.
        self.is_stopping = False  # Whether a shutdown has begun.
        self.resources = ResourceScope()  # The `@resource` values that last as long as the worker.
        # The `monotonic_ns()` until which each group is snoozed. The store stops claims of the group's jobs, and this
        # stops those that the worker has already claimed.
        self.snoozed_groups: dict[str, int] = {}
        self.metrics_by_store: dict[Store, StoreMetricsCollector] = defaultdict(StoreMetricsCollector)
        self.problems = RecentProblems()
