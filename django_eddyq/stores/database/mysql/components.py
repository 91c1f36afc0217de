"""The components of the store on MySQL and MariaDB."""

from django_eddyq.stores.database.components import ComponentTypes
from django_eddyq.stores.database.mysql.claims import MySQLClaimer, MySQLClaims
from django_eddyq.stores.database.mysql.dialect import MySQLDialect
from django_eddyq.stores.database.mysql.inserter import InnoDBInserter
from django_eddyq.stores.database.mysql.locking import InnoDBRowLocker
from django_eddyq.stores.database.mysql.transitions import MySQLTransitionWriter

COMPONENT_TYPES = ComponentTypes(
    dialect=MySQLDialect,
    inserter=InnoDBInserter,
    transition_writer=MySQLTransitionWriter,
    locker=InnoDBRowLocker,
    claimer=MySQLClaimer,
    claims=MySQLClaims,
)
