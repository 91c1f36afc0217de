"""The components of the store on PostgreSQL."""

from django_eddyq.stores.database.components import ComponentTypes
from django_eddyq.stores.database.postgresql.claims import PostgreSQLClaimer, PostgreSQLClaims
from django_eddyq.stores.database.postgresql.dialect import PostgreSQLDialect
from django_eddyq.stores.database.postgresql.inserter import PostgreSQLInserter
from django_eddyq.stores.database.postgresql.operations import (
    PostgreSQLJobs,
    PostgreSQLLeases,
    PostgreSQLMaintenance,
    PostgreSQLStats,
)
from django_eddyq.stores.database.postgresql.transitions import PostgreSQLTransitionWriter

COMPONENT_TYPES = ComponentTypes(
    dialect=PostgreSQLDialect,
    inserter=PostgreSQLInserter,
    transition_writer=PostgreSQLTransitionWriter,
    claimer=PostgreSQLClaimer,
    jobs=PostgreSQLJobs,
    claims=PostgreSQLClaims,
    leases=PostgreSQLLeases,
    maintenance=PostgreSQLMaintenance,
    stats=PostgreSQLStats,
)
