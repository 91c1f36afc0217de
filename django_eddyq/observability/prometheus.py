"""Prometheus metrics, read from the stores at each scrape. Workers export nothing themselves."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

try:
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric, SummaryMetricFamily
    from prometheus_client.exposition import choose_encoder
    from prometheus_client.registry import Collector, CollectorRegistry
except ImportError as error:
    raise ImportError('Metrics need prometheus-client. Install django-eddyq with its "prometheus" extra.') from error

from django.db import connections

from django_eddyq import control
from django_eddyq.conf.stores import DATABASE_STORE_NAME
from django_eddyq.domain.jobs import State
from django_eddyq.domain.metrics import AttemptCounts
from django_eddyq.stores.django_database import get_database_alias


class QueueCollector(Collector):
    """The queues' metrics, for any registry. Values that are unknown because a store is down are omitted, not zero."""

    def describe(self) -> Iterable[Metric]:
        # Without this, registering would query the stores, perhaps while Django is still starting.
        return []

    def collect(self) -> Iterable[Metric]:
        connection = connections[get_database_alias()]
        was_connected = connection.connection is not None
        try:
            with control.tolerating_outages() as outages:
                overview = control.overview()
                totals = control.totals()
                health = control.health(overview)
        finally:
            # On an exporter's own thread, no request_finished signal closes the connection.
            if not was_connected:
                connection.close()
        totals = {queue.name: AttemptCounts() for queue in overview.queues} | totals
        if outages:
            # A queue that has moved has totals in two stores, and Prometheus would read a partial sum as a reset.
            totals = {}
        return [
            *_build_queue_gauges(overview, outages),
            *_build_attempt_counters(totals),
            *_build_health_gauges(health),
        ]


def render_metrics(accept: str) -> tuple[bytes, str]:
    """Return the body and content type of the response to a scrape whose Accept header is `accept`."""
    registry = CollectorRegistry()
    registry.register(QueueCollector())
    encode, content_type = choose_encoder(accept)
    return encode(registry), content_type


def _build_queue_gauges(overview: control.Overview, outages: Mapping[str, str]) -> Iterator[Metric]:
    queues = [queue for queue in overview.queues if not queue.store_down]
    yield _build_gauge(
        "store_up",
        "1 if the store answers.",
        ["store"],
        {(store.name,): store.name not in outages for store in overview.stores},
    )
    yield _build_gauge(
        "jobs",
        "Stored jobs.",
        ["queue", "state"],
        {(queue.name, str(state)): getattr(queue.stats, state) for queue in queues for state in State},
    )
    yield _build_gauge(
        "jobs_truncated",
        "1 if counting stopped at its bound, so that there are more than eddyq_jobs says.",
        ["queue", "state"],
        {(queue.name, str(state)): state in queue.stats.at_least for queue in queues for state in State},
    )
    yield _build_gauge(
        "jobs_retrying",
        "Jobs that are scheduled or ready after a failed attempt.",
        ["queue"],
        {(queue.name,): queue.stats.retrying for queue in queues},
    )
    yield _build_gauge(
        "oldest_ready_age_seconds",
        "How long the oldest ready job has waited, or 0.",
        ["queue"],
        {(queue.name,): queue.stats.oldest_ready_age or 0 for queue in queues},
    )
    yield _build_gauge(
        "queue_workers",
        "Live worker processes that serve the queue.",
        ["queue"],
        {(queue.name,): queue.workers for queue in queues},
    )
    yield _build_gauge(
        "queue_paused",
        "1 if the queue is paused.",
        ["queue"],
        {} if DATABASE_STORE_NAME in outages else {(queue.name,): queue.paused for queue in overview.queues},
    )


def _build_attempt_counters(totals: Mapping[str, AttemptCounts]) -> Iterator[Metric]:
    attempts = CounterMetricFamily("eddyq_attempts", "Attempts that have ended.", labels=["queue", "outcome"])
    wait_times = SummaryMetricFamily("eddyq_wait_seconds", "From being due to starting.", labels=["queue"])
    for queue, counts in totals.items():
        for outcome in ("succeeded", "failed", "retried"):
            attempts.add_metric([queue, outcome], getattr(counts, outcome))
        wait_times.add_metric([queue], count_value=counts.attempts, sum_value=counts.waited_ms / 1000)
    yield from (attempts, wait_times)


def _build_health_gauges(health: control.Health) -> Iterator[Metric]:
    yield _build_gauge(
        "health",
        "1 for the current status.",
        ["status"],
        {(str(status),): status == health.status for status in control.Status},
    )
    yield _build_gauge(
        "health_problems",
        "The reasons for that status.",
        ["code"],
        Counter((reason.code,) for reason in health.reasons),
    )


def _build_gauge(name: str, help_text: str, labels: Sequence[str], samples: Mapping[tuple[str, ...], float]) -> Metric:
    gauge = GaugeMetricFamily(f"eddyq_{name}", help_text, labels=labels)
    for label_values, value in samples.items():
        gauge.add_metric(label_values, float(value))
    return gauge
