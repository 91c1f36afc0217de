from unittest import mock

import pytest
from django.db import connection, transaction
from django.db.models.signals import post_delete

from django_eddyq.compat import django_db
from django_eddyq.models import Leader
from tests.support.marks import on_sqlite_only


@on_sqlite_only
def test_delete_sends_no_signal(store):
    Leader.objects.bulk_create(Leader(role=role, holder="", until=0) for role in "abc")
    receiver = mock.create_autospec(lambda **kwargs: None)
    post_delete.connect(receiver)
    try:
        assert django_db.delete_without_signals(Leader.objects.exclude(role="c")) == 2
    finally:
        post_delete.disconnect(receiver)
    assert [leader.role for leader in Leader.objects.all()] == ["c"]
    receiver.assert_not_called()


@on_sqlite_only
def test_hooks_omit_rolled_back_and_truncated_callbacks(store):
    kept, rolled_back, truncated = mock.Mock(), mock.Mock(), mock.Mock()
    with transaction.atomic():
        transaction.on_commit(kept)
        with transaction.atomic():
            transaction.on_commit(rolled_back)
            transaction.set_rollback(True)
        transaction.on_commit(truncated)
        assert django_db.list_on_commit_hooks(connection) == [kept, truncated]
        django_db.truncate_on_commit_hooks(connection, 1)
    assert (kept.call_count, truncated.call_count) == (1, 0)


@on_sqlite_only
def test_ordinary_atomic_blocks_are_counted_and_are_no_test_transaction(store):
    assert django_db.get_atomic_depth(connection) == 0
    with transaction.atomic(), transaction.atomic(savepoint=False):
        assert django_db.get_atomic_depth(connection) == 2
        assert not django_db.is_in_test_transaction(connection)


@pytest.mark.django_db
def test_test_case_transaction_is_detected():
    assert django_db.is_in_test_transaction(connection)
