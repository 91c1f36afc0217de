"""Why a Redis store refuses an operation. This module does not import redis-py, which is optional."""

from django_eddyq.domain.errors import StoreUnavailable


class ClaimsSuspended(StoreUnavailable):
    """The store refuses claims until its data has been verified or recovered."""


class NamespaceConflict(StoreUnavailable):
    """The namespace belongs to another database."""


class StoreFull(StoreUnavailable):
    """The server is at maxmemory, and has refused an operation before running any of it."""
