"""Creates each store and its client once per process, and finds those that serve a queue, a job or a batch.

The implementations are imported on first use, because tasks can be declared before the models are loaded.
"""

from collections.abc import Callable, Iterable
from importlib.util import find_spec
from typing import TYPE_CHECKING, cast
from weakref import WeakSet

from django.core.exceptions import ImproperlyConfigured

from django_eddyq.conf import cache_per_settings, get_config
from django_eddyq.conf.stores import DATABASE_STORE_NAME, MEMORY_STORE_NAME
from django_eddyq.domain.batches import BatchRecord
from django_eddyq.domain.errors import StoreUnavailable
from django_eddyq.domain.jobs import JobRecord
from django_eddyq.stores.client import DirectClient, StoreClient
from django_eddyq.stores.clock import Clock
from django_eddyq.stores.django_database import get_database_alias
from django_eddyq.stores.interfaces import ExternalStore, Store

if TYPE_CHECKING:
    from django_eddyq.stores.database.store import DatabaseStore
    from django_eddyq.stores.outbox.client import OutboxClient

# Each is called with the memory store and the queue names after jobs are inserted. One starts the memory workers.
memory_enqueue_listeners: list[Callable[[Store, set[str]], None]] = []

_clock = Clock()
_created_stores: WeakSet[Store] = WeakSet()
# Keyed by the replaced client and not by name, so that a change of the settings discards both.
_client_overrides: dict[StoreClient, StoreClient] = {}


def get_clock() -> Clock:
    """Return the clock that the stores use."""
    return _clock


def set_clock(clock: Clock) -> None:
    """Inject `clock` into the existing stores, and into those created later."""
    global _clock
    _clock = clock
    for store in _created_stores:
        store.clock = clock


@cache_per_settings
def get_store(name: str) -> Store:
    """Return the store "database", "memory", or the Redis store that EDDYQ["STORES"] declares as `name`."""
    store = _create_store(name)
    _created_stores.add(store)
    return store


def _create_store(name: str) -> Store:
    if name == DATABASE_STORE_NAME:
        from django_eddyq.stores.database.factory import create_database_store

        return create_database_store(name, _clock, get_database_alias())
    if name == MEMORY_STORE_NAME:
        from django_eddyq.stores.memory.store import MemoryStore

        return MemoryStore(name, _clock, memory_enqueue_listeners)
    if not (find_spec("redis") and find_spec("hiredis")):
        raise ImproperlyConfigured(f"The store {name!r} needs redis-py and hiredis. Run: pip install redis hiredis")
    from django_eddyq.stores.redis.store import RedisStore

    return RedisStore(name, _clock, get_config().redis[name])


def get_database_store() -> DatabaseStore:
    """Return the store on the project's database, which also holds the rules, the schedules and the outboxes."""
    return cast("DatabaseStore", get_store(DATABASE_STORE_NAME))


@cache_per_settings
def get_store_for_queue(queue: str) -> Store:
    """Return the store that the settings assign to `queue`."""
    return get_store(get_config().get_queue(queue).store)


def get_client(name: str) -> StoreClient:
    """Return the client of the store `name`. Do not cache it, since a test may override it."""
    client = _get_configured_client(name)
    return _client_overrides.get(client, client)


@cache_per_settings
def _get_configured_client(name: str) -> StoreClient:
    if name == DATABASE_STORE_NAME:
        return DirectClient(get_store(name), get_database_alias())
    from django_eddyq.stores.outbox.client import OutboxClient

    return OutboxClient(
        cast(ExternalStore, get_store(name)),
        get_database_alias(),
        is_durable=name != MEMORY_STORE_NAME and get_config().redis[name].outbox,
        get_database_store=get_database_store,
        locate_job=locate_job,
    )


def add_client_override(client: StoreClient, replacement: StoreClient) -> None:
    """Make the registry return `replacement` instead of `client`. `django_eddyq.testing` injects its fakes with it."""
    _client_overrides[client] = replacement


def remove_client_override(client: StoreClient) -> None:
    del _client_overrides[client]


def list_external_clients() -> list[StoreClient]:
    """Return the clients of the memory store and of each Redis store."""
    return [get_client(name) for name in _list_external_store_names()]


def list_outbox_clients() -> list[OutboxClient]:
    """Return the external clients that push to a real store, which leaves out those that a test has overridden."""
    clients = map(_get_configured_client, _list_external_store_names())
    return [cast("OutboxClient", client) for client in clients if client not in _client_overrides]


def _list_external_store_names() -> list[str]:
    return [MEMORY_STORE_NAME, *get_config().redis]


def list_shared_stores() -> list[Store]:
    """Return the stores that other processes can reach: all but the memory store."""
    return [get_store(name) for name in (DATABASE_STORE_NAME, *get_config().redis)]


def list_stores() -> list[Store]:
    """Return the store of every client. Inside a test's transaction, the external ones are fakes."""
    return [get_store(DATABASE_STORE_NAME), *(client.get_store() for client in list_external_clients())]


def group_queues_by_store(queues: Iterable[str]) -> dict[Store, list[str]]:
    """Return the queues to poll in each store: a queue's configured store, and any that it may have moved from."""
    queues_by_store: dict[Store, list[str]] = {}
    for queue in queues:
        configured_store = get_store_for_queue(queue)
        stores = [configured_store] if configured_store.name == MEMORY_STORE_NAME else list_shared_stores()
        for store in stores:
            queues_by_store.setdefault(store, []).append(queue)
    return queues_by_store


def is_configured_store(store: Store, queues: Iterable[str]) -> bool:
    """Return whether the settings assign any of `queues` to `store`."""
    return any(get_config().get_queue(queue).store == store.name for queue in queues)


def prepare_for_write(client: StoreClient | None = None) -> None:
    """Call before a read that a write through `client` (None: any client) follows in the caller's transaction."""
    if client is None or client.uses_database:
        get_database_store().prepare_write_transaction()


def locate_job(job_id: str) -> tuple[StoreClient, JobRecord] | None:
    """Return the job's client and its record, or None if no store has it."""
    clients = [get_client(DATABASE_STORE_NAME), *list_external_clients()]
    return _search_clients(clients, lambda client: next(iter(client.get([job_id])), None))


def locate_batch(batch_id: str) -> tuple[StoreClient, BatchRecord] | None:
    """Return the batch's client and its record, or None if no store has it."""
    clients = [*list_external_clients(), get_client(DATABASE_STORE_NAME)]
    return _search_clients(clients, lambda client: client.get_batch(batch_id))


def _search_clients[T](
    clients: list[StoreClient], read_record: Callable[[StoreClient], T | None]
) -> tuple[StoreClient, T] | None:
    """Return the first record found. Raise StoreUnavailable if none is found and a store could not be searched."""
    outage = None
    for client in clients:
        try:
            if record := read_record(client):
                return client, record
        except StoreUnavailable as error:
            outage = error
    if outage:
        raise outage
    return None
