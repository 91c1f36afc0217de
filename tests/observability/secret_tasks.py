import json
from dataclasses import dataclass

from django.views.decorators.debug import sensitive_variables

from django_eddyq import task
from tests.support.ledger import wait_for_gate
from tests.testapp.models import Order


@dataclass
class Client:
    login: str


class ApiError(Exception):
    def __init__(self, detail):
        self.detail = detail

    def __str__(self):
        return "the request was refused"


@task(takes_context=True, max_attempts=1, group=lambda api_key, *args, **kwargs: f"api:{api_key}")
def call_api(context, api_key, fail=False, wait=False, padding=""):
    context.set_progress(1, 2, f"Using {api_key}")
    if wait:
        wait_for_gate()
    if fail:
        raise ValueError(f"{api_key} was refused")
    return {api_key: "valid", "token": "next-token"}


@task
def stream_keys(api_key):
    yield {"token": "hello", "echo": f"sent {api_key}"}


@task(max_attempts=1)
def charge(order_id, card_number, request=None):
    client, orders = Client(card_number), Order.objects.all()
    try:
        send_request(client, json.dumps({"number": card_number}), orders)
    except OSError as error:
        raise ExceptionGroup("declined", [LookupError(order_id)]) from error


@sensitive_variables("derived")
def send_request(client, body, orders):
    derived = client.login[::-1]
    raise ConnectionError(len(derived))


@task(max_attempts=1)
def raise_with_detail(ssn):
    raise ApiError({"rejected": ssn})


@task(max_attempts=1)
def divide(dividend, divisor):
    return dividend / divisor
