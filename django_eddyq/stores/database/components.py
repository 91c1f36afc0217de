"""The classes that a DatabaseStore is assembled from. Each database's package supplies one ComponentTypes."""

from dataclasses import dataclass

from django_eddyq.stores.database.claimer import JobClaimer
from django_eddyq.stores.database.claims import DatabaseClaims
from django_eddyq.stores.database.dialect import Dialect
from django_eddyq.stores.database.inserter import JobInserter
from django_eddyq.stores.database.jobs import DatabaseJobs
from django_eddyq.stores.database.leases import DatabaseLeases
from django_eddyq.stores.database.locking import RowLocker
from django_eddyq.stores.database.maintenance import DatabaseMaintenance
from django_eddyq.stores.database.stats import DatabaseStats
from django_eddyq.stores.database.transitions import TransitionWriter


@dataclass(frozen=True)
class ComponentTypes:
    """A database implements the three abstract classes, and may replace the others with subclasses."""

    dialect: type[Dialect]
    inserter: type[JobInserter]
    transition_writer: type[TransitionWriter]
    locker: type[RowLocker] = RowLocker
    claimer: type[JobClaimer] = JobClaimer
    jobs: type[DatabaseJobs] = DatabaseJobs
    claims: type[DatabaseClaims] = DatabaseClaims
    leases: type[DatabaseLeases] = DatabaseLeases
    maintenance: type[DatabaseMaintenance] = DatabaseMaintenance
    stats: type[DatabaseStats] = DatabaseStats
