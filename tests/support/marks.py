"""Marks that limit a test to the stores on which its behaviour can differ."""

import pytest

# The behaviour does not depend on the store.
on_sqlite_only = pytest.mark.stores("sqlite")

# The behaviour depends on the store. tests/contract checks that the other databases behave like PostgreSQL.
on_postgres_and_redis = pytest.mark.stores("postgres", "redis")

on_database_stores = pytest.mark.stores("sqlite", "postgres", "mariadb")
