"""The stores that the ``store`` fixture covers."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

from tests.support.connections import use_databases
from tests.support.overrides import merge_dicts


@dataclass(frozen=True)
class StoreKind:
    databases: str  # The fixture that makes the ORM's database.
    eddyq: Callable = lambda server: {}  # The EDDYQ keys that send jobs to this store.
    server: str | None = None  # The fixture of the store's server, if that is not the database's.
    is_shared: bool = True  # Whether other processes see its jobs.


STORES = {
    "sqlite": StoreKind("sqlite_databases"),
    "postgres": StoreKind("postgres_databases"),
    "mariadb": StoreKind("mariadb_databases"),
    "redis": StoreKind(
        "sqlite_databases",
        lambda server: {"DEFAULT_STORE": "redis", "STORES": {"redis": {"URL": server.get_url()}}},
        server="redis_server",
    ),
    "memory": StoreKind(
        "sqlite_databases",
        lambda server: {"DEFAULT_STORE": "memory", "STORES": {"memory": {"AUTOSTART": False}}},
        is_shared=False,
    ),
}
QUICK_STORE_ORDER = ("postgres", "redis", "sqlite", "mariadb", "memory")


def select_stores(test, fixtures):
    """The stores left by every ``@pytest.mark.stores(*names, exclude=...)`` on a test, its class and its module."""
    selected = [name for name, kind in STORES.items() if kind.is_shared or "workers" not in fixtures]
    for marker in test.iter_markers("stores"):
        exclude = marker.kwargs.get("exclude", ())
        exclude = [exclude] if isinstance(exclude, str) else exclude
        if unknown := {*marker.args, *exclude} - STORES.keys():
            raise ValueError(f"{test.nodeid} names unknown stores {sorted(unknown)}. Choose from {list(STORES)}.")
        selected = [name for name in selected if name in (marker.args or STORES) and name not in exclude]
    if not selected:
        raise ValueError(f"{test.nodeid} would be skipped: no store is in all of its marks, its module's included.")
    return selected


def select_quick_stores(test, fixtures, names):
    """Return those of the stores ``names`` on which ``make test`` runs ``test``. The other cases are extended."""
    names = sorted(names, key=QUICK_STORE_ORDER.index)
    if "workers" in fixtures or test.path.parent.name == "outbox":
        return names[:1]
    if test.path.parent.name == "contract":
        return names
    return [name for name in names if name not in ("sqlite", "mariadb")] or names[:1]


class StoreEnvironment:
    """One test's databases. Changes apply to this process at once, and to the workers started afterwards."""

    def __init__(self, name, databases, server):
        self.name = name
        self.server = server
        self._databases = databases
        self._names = {}
        self._aliases = {}
        self._created = ExitStack()
        self._in_use = ExitStack()

    def __enter__(self):
        self.add_database("default")
        return self

    def __exit__(self, *exc_info):
        with self._created:
            self._in_use.close()

    def get_url(self, alias="default"):
        return self._databases.get_url(self._names[alias])

    def get_proxy_options(self, proxy):
        """The arguments of ``workers.start`` that make a process reach the store by way of ``proxy``."""
        if self.name == "redis":
            return {"eddyq": {"STORES": {"redis": {"URL": self.server.get_url(port=proxy.port)}}}}
        return {"database": {"PORT": proxy.port}}

    def add_database(self, alias, *, migrated=True):
        """Give ``alias``, new or not, a database of its own."""
        name = self._names[alias] = self._databases.create(migrated=migrated)
        self._created.callback(self._databases.drop, name)
        self._aliases[alias] = self._databases.get_settings(name)
        self.reconnect()

    def configure_database(self, alias="default", **keys):
        """Merge keys such as ``ATOMIC_REQUESTS`` or ``OPTIONS`` into an alias. A new alias starts as ``default``."""
        self._aliases[alias] = merge_dicts(self._aliases.get(alias, self._aliases["default"]), keys)
        self.reconnect()

    def reconnect(self):
        """Close this process's connections. Each is opened again at its next use."""
        self._in_use.close()
        self._in_use.enter_context(use_databases(self._aliases))
