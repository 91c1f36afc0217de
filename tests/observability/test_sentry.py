"""What the real Sentry SDK would send."""

import json
import logging

import pytest
import sentry_sdk
from sentry_sdk.integrations.dedupe import DedupeIntegration
from sentry_sdk.integrations.logging import LoggingIntegration
from sentry_sdk.transport import Transport

from django_eddyq.domain.codec import decode_value
from django_eddyq.domain.masking import MASK
from django_eddyq.testing import drain
from django_eddyq.worker.base.diagnostics.logger import logger
from tests.observability.secret_tasks import call_api, charge, divide, raise_with_detail

pytestmark = pytest.mark.stores("sqlite")

# Sentry sends source lines too, so these are not literals.
CARD_NUMBER = str(4111111111111110 + 1)
TOKEN = "tok_" + "0123456789"


@pytest.fixture
def events(store):
    """The events that reach an in-process transport."""
    captured = []

    class CapturingTransport(Transport):
        def capture_envelope(self, envelope):
            captured.extend(item.payload.json for item in envelope.items if item.type == "event")

    sentry_sdk.init(
        transport=CapturingTransport(),
        default_integrations=False,
        integrations=[LoggingIntegration(event_level=logging.ERROR), DedupeIntegration()],
    )
    yield captured
    sentry_sdk.get_client().close()
    sentry_sdk.get_global_scope().set_client(None)


def get_frames(event):
    exceptions = event["exception"]["values"]
    return {
        frame["function"]: frame
        for exception in exceptions
        for frame in exception.get("stacktrace", {}).get("frames", [])
    }


def test_frames_keep_their_location_and_variables_but_no_secret(events):
    request = {"url": f"https://example.com/?key={TOKEN}", "headers": [["Authorization", f"Bearer {TOKEN}"]]}
    charge.enqueue(4711, CARD_NUMBER, request)
    drain()

    (event,) = events
    assert [secret for secret in (CARD_NUMBER, CARD_NUMBER[::-1], TOKEN) if secret in json.dumps(event)] == []
    frames = get_frames(event)
    assert frames["send_request"]["context_line"].strip() == "raise ConnectionError(len(derived))"
    assert frames["send_request"]["module"] == charge.func.__module__
    variables = frames["charge"]["vars"]
    assert (variables["order_id"], variables["client"]) == ("4711", f"Client(login='{MASK}')")
    assert variables["orders"] == "<QuerySet of Order>"
    assert {exception["type"] for exception in event["exception"]["values"]} >= {"ExceptionGroup", "LookupError"}


def test_extra_fields_and_exception_attributes_hold_no_secret(events):
    call_api.using(tags=["eu", f"for {TOKEN}"]).enqueue(TOKEN, fail=True)
    raise_with_detail.enqueue(TOKEN)
    drain()

    assert len(events) == 2 and TOKEN not in json.dumps(events)
    groups_and_tags = [(event["extra"]["job_group"], event["extra"]["job_tags"]) for event in events]
    assert (f"api:{MASK}", ["eu", f"for {MASK}"]) in groups_and_tags


def test_a_job_without_secrets_keeps_its_frames(events, caplog):
    divide.enqueue(1, 0)
    drain()
    assert get_frames(events[0])["divide"]["vars"].keys() == {"dividend", "divisor"}
    assert caplog.records[-1].exc_info[2].tb_frame.f_code is divide.func.__code__


def test_an_internal_error_sends_no_payload(events):
    try:
        decode_value(f'[["{TOKEN}"], ')
    except ValueError:
        logger.exception("Internal error.")
    (event,) = events
    assert "decode_value" in get_frames(event) and TOKEN not in json.dumps(event)
