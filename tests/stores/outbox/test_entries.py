"""The stored format of outbox entries, which workers of other releases read during a deploy."""

import pytest

from django_eddyq.domain.batches import BatchCommit
from django_eddyq.stores.outbox.entries import deserialize_batch_commit, serialize_batch_commit


@pytest.mark.parametrize(
    ("commit", "text"),
    [
        (BatchCommit("b1"), '["b1", "", false]'),
        (BatchCommit("b1", "42", is_cross_store=True), '["b1", "42", true]'),
    ],
)
def test_a_batch_commit_is_stored_as_a_list_of_three_items(commit, text):
    assert serialize_batch_commit(commit) == text
    assert deserialize_batch_commit(text) == commit
