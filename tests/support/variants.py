"""Database configurations other than the default, chosen for a whole test run with ``--database-variant``."""

from dataclasses import dataclass, field

from psycopg import IsolationLevel

from tests.support.overrides import merge_dicts


@dataclass(frozen=True)
class Variant:
    postgres_parameters: dict = field(default_factory=dict)  # Parameters of the PostgreSQL server.
    postgres_options: dict = field(default_factory=dict)  # OPTIONS in DATABASES, on PostgreSQL.
    mariadb_options: dict = field(default_factory=dict)  # OPTIONS in DATABASES, on MariaDB and MySQL.


VARIANTS = {
    "server-repeatable-read": Variant(
        postgres_parameters={"default_transaction_isolation": "repeatable read"},
        # None keeps the server's default, which is REPEATABLE READ. Django otherwise sets READ COMMITTED.
        mariadb_options={"isolation_level": None},
    ),
    "django-repeatable-read": Variant(
        postgres_options={"isolation_level": IsolationLevel.REPEATABLE_READ},
        mariadb_options={"isolation_level": "repeatable read"},
    ),
    "server-side-binding": Variant(postgres_options={"server_side_binding": True}),
    "pool": Variant(postgres_options={"pool": True}),
}


def combine_variants(names):
    """Return one Variant with the settings of all the VARIANTS in ``names``."""
    settings = {}
    for name in names:
        settings = merge_dicts(settings, vars(VARIANTS[name]))
    return Variant(**settings)
