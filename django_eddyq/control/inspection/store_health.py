"""The health checks of the stores' servers and of the outbox."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from django.utils.translation import gettext as _

from django_eddyq.conf import get_config
from django_eddyq.conf.stores import DATABASE_STORE_NAME
from django_eddyq.control.formatting import format_duration
from django_eddyq.control.inspection.problems import Problem, Status
from django_eddyq.control.outages import query_all_stores, query_store
from django_eddyq.domain.values import MICROS_PER_SECOND
from django_eddyq.models import OutboxEntry
from django_eddyq.stores.batching import BATCH_SIZE
from django_eddyq.stores.django_database import get_database_alias
from django_eddyq.stores.outbox.client import OutboxClient
from django_eddyq.stores.registry import get_clock, list_outbox_clients

DATA_LOSS_REPORT_SECONDS = 3600
NEARLY_FULL_FRACTION = 0.9


def find_server_problems() -> Iterator[Problem]:
    for store, warnings in query_all_stores(lambda store: store.stats.list_server_warnings()).items():
        code = "old_transaction" if store.name == DATABASE_STORE_NAME else "evicting"
        yield from (Problem(Status.DEGRADED, code, warning, store.name) for warning in warnings)
    for outbox in list_outbox_clients():
        if outbox.store.name in get_config().redis:
            problems: list[Problem] = query_store(outbox.store, partial(_find_redis_problems, outbox.store), [])
            yield from problems


def _find_redis_problems(store: Any) -> list[Problem]:
    info = store.read_server_info()
    problems = []
    params = {"store": store.name, "percent": info.memory_fraction * 100}
    if store.is_full():
        message = _("Store “%(store)s” is at maxmemory and refuses jobs. Raise maxmemory, or shorten RETENTION.")
        problems.append(Problem(Status.UNHEALTHY, "store_full", message % params, store.name))
    elif info.memory_fraction > NEARLY_FULL_FRACTION:
        message = _("Store “%(store)s” uses %(percent)d%% of its memory. Raise maxmemory, or shorten RETENTION.")
        problems.append(Problem(Status.DEGRADED, "store_full", message % params, store.name))
    if info.has_append_only_file is False and get_config().health.require_aof:
        message = _(
            "Store “%(store)s” keeps no append-only file, so a restart loses its recent writes. Set “appendonly yes” "
            "in Redis, or REQUIRE_AOF to False in the HEALTH settings."
        )
        problems.append(Problem(Status.DEGRADED, "no_append_only_file", message % params, store.name))
    return problems


def find_outbox_problems() -> Iterator[Problem]:
    yield from _find_undeclared_stores()
    for outbox in list_outbox_clients():
        if outbox.is_durable:
            yield from _find_outbox_lag(outbox)
            yield from _find_data_loss(outbox)


def _find_undeclared_stores() -> Iterator[Problem]:
    entries = OutboxEntry.objects.using(get_database_alias()).exclude(store__in=list(get_config().redis))
    for store in entries.order_by("pk").values_list("store", flat=True)[:1]:
        message = _("Jobs in the outbox are for store “%(store)s”, which is no longer in the settings.")
        yield Problem(Status.UNHEALTHY, "outbox_lag", message % {"store": store}, store)


def _find_outbox_lag(outbox: OutboxClient) -> Iterator[Problem]:
    now = get_clock().get_time()
    store = outbox.store
    entries = outbox.entries.filter(enqueued_at__lt=now - int(get_config().health.outbox_lag * MICROS_PER_SECOND))
    # Ids sort by age. A row stays after its push until a relay moves it, so only Redis knows which are missing.
    enqueue_times = dict(entries.order_by("pk").values_list("pk", "enqueued_at")[:BATCH_SIZE])
    if not enqueue_times:
        return
    ids = list(enqueue_times)
    missing_ids = query_store(store, lambda: outbox.retention.recovery.find_missing_ids(ids), set(ids))
    if missing_ids:
        lag_seconds = (now - enqueue_times[min(missing_ids)]) / MICROS_PER_SECOND
        params = {"store": store.name, "time": format_duration(lag_seconds)}
        message = _("A job has been in the outbox for %(time)s without reaching store “%(store)s”.")
        yield Problem(Status.DEGRADED, "outbox_lag", message % params, store.name)


def _find_data_loss(outbox: OutboxClient) -> Iterator[Problem]:
    checkpoint = outbox.retention.get_checkpoint()
    store = outbox.store
    has_lost_data = query_store(store, lambda: outbox.retention.recovery.has_lost_data(checkpoint.sequence), False)
    if has_lost_data or checkpoint.is_recovering:
        message = _(
            "Store “%(store)s” has lost data. Its jobs wait until runworkers or runscheduler has restored it from the "
            "outbox."
        )
        yield Problem(Status.UNHEALTHY, "data_loss", message % {"store": store.name}, store.name)
        return
    if not checkpoint.lost_at:
        return
    age_seconds = max(0, get_clock().get_time() - checkpoint.lost_at) / MICROS_PER_SECOND
    if age_seconds < DATA_LOSS_REPORT_SECONDS:
        message = _(
            "Store “%(store)s” lost data %(time)s ago. Unfinished jobs that were enqueued in a transaction have been "
            "restored. Others may be lost."
        )
        params = {"store": store.name, "time": format_duration(age_seconds)}
        yield Problem(Status.DEGRADED, "data_loss", message % params, store.name)
