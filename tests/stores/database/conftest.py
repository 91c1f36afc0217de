from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from django.db import connections, transaction


@pytest.fixture
def open_transaction(store):
    """``with open_transaction(change):`` calls ``change`` in another thread's transaction, open for the block."""

    @contextmanager
    def run_in_transaction(change, *, commit=True):
        atomic = transaction.atomic()

        def end():
            transaction.set_rollback(not commit)
            atomic.__exit__(None, None, None)
            connections.close_all()

        with ThreadPoolExecutor(1) as thread:
            thread.submit(atomic.__enter__).result()
            try:
                yield thread.submit(change).result(30)
            finally:
                thread.submit(end).result(30)

    return run_in_transaction
