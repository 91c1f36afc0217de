"""The stored form of deferred transitions, which workers of different releases exchange."""

import pytest

from django_eddyq.domain.claims import StateTransition
from django_eddyq.domain.jobs import State
from django_eddyq.stores.database.transition_format import dump_transition, load_transition

STORED_FORMS = [
    (("7", 8, 1, 2, '"é"'), '["7", 8, 1, 2, "\\"\\u00e9\\""]'),
    (
        StateTransition("7", 8, "mail", State.SCHEDULED, 5, 1, 2, "text", "group"),
        '{"id": "7", "claim": 8, "queue": "mail", "state": "scheduled", "delay": 5, "attempts": 1, "losses": 2, '
        '"history": "text", "hold": "group"}',
    ),
]


@pytest.mark.parametrize(("transition", "text"), STORED_FORMS, ids=["success", "transition"])
def test_the_stored_form_is_fixed(transition, text):
    assert dump_transition(transition) == text
    assert load_transition(text) == transition


def test_unknown_keys_are_ignored_and_missing_keys_have_defaults():
    transition = load_transition('{"id": "7", "claim": 8, "queue": "mail", "state": "ready", "added_later": 1}')
    assert transition == StateTransition("7", 8, "mail", State.READY)
    assert transition.state is State.READY
