"""The undocumented list of Django's database routers."""

from django.db import router


def prepend_router(database_router: object) -> None:
    """Make Django consult `database_router` before those in DATABASE_ROUTERS."""
    router.routers.insert(0, database_router)
