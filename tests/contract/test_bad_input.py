from datetime import date, datetime

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from django_eddyq import Backoff, enqueue_many, task
from django_eddyq.testing import enqueued
from tests.contract.tasks import charge, coroutine, undeclared
from tests.testapp.models import Order
from tests.testapp.tasks import flaky, noop


def using(**options):
    return lambda: noop.using(**options).enqueue()


MISTAKES = [
    (lambda: charge.enqueue(), "billing.charge: missing a required argument: 'order'"),
    (lambda: charge.enqueue(1, nose=2), "unexpected keyword argument 'nose'"),
    (lambda: flaky.enqueue(context=1), "multiple values"),
    (lambda: charge.enqueue(Order()), "argument order is an Order instance. Pass order.pk"),
    (lambda: charge.enqueue(Order.objects.all()), "argument order is a QuerySet"),
    (lambda: charge.enqueue(1, 2, {3}), r"argument extras\[1\] is a set"),
    (lambda: charge.enqueue(1, note={"a": [float("nan")]}), r"argument note\['a'\]\[0\] is nan"),
    (lambda: flaky.enqueue(1, {1: 2}), "argument value has the key 1"),
    (lambda: charge.enqueue("x" * 10**7), "argument order makes the payload larger"),
    (lambda: charge(1), r"Use .enqueue"),
    (lambda: enqueue_many(noop.prepare()), "list or generator"),
    (lambda: enqueue_many([noop.prepare(), noop]), "item 1"),
    (lambda: enqueue_many(charge.prepare(value) for value in (1, object())), "argument order"),
    (using(queue_name="defualt"), r"EDDYQ\[\"QUEUES\"\]. Did you mean 'default'"),
    (using(queue="default"), "Did you mean 'queue_name'"),
    (using(name="other"), "only on the decorator"),
    (using(priority=101), "between -100 and 100"),
    (using(priority=True), "priority"),
    (using(run_after=datetime(2030, 1, 1)), "aware"),
    (using(run_after=date(2030, 1, 1)), "run_after"),
    (using(run_after=1_800_000_000), "A number is a delay"),
    (using(expires=float("nan")), "expires"),
    (using(max_attempts=0), "max_attempts"),
    (using(timeout=0), "timeout"),
    (using(keep=-1), "keep"),
    (using(backoff=Backoff), "Pass an instance"),
    (using(backoff=lambda attempt: 1), "module-level function"),
    (using(retry_on=ValueError()), "exception class"),
    (using(tags="eu"), "must be a list"),
    (using(tags=["\0"]), "control characters"),
    (using(tags=["\ud800"]), "lone surrogates"),
    (using(tags=["x" * 10**7]), "1 to 200 characters"),
    (using(metadata=[1]), "must be a dict"),
    (using(metadata={"a": object()}), r"metadata\['a'\]"),
]


def test_bad_input_is_explained_before_any_sql_and_spares_the_transaction(store):
    with transaction.atomic():
        with CaptureQueriesContext(connection) as queries:
            for mistake, message in MISTAKES:
                with pytest.raises((TypeError, ValueError), match=message) as refusal:
                    mistake()
                assert len(str(refusal.value)) < 400
        assert list(queries) == []
        job = noop.enqueue()
    assert enqueued() == [job]


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: task("mail"), "by name"),
        (lambda: task(run_after=5), r"Use .using\(run_after"),
        (lambda: task(max_atempts=5), "Did you mean 'max_attempts'"),
        (lambda: task(noop), "must be a function"),
        (lambda: task(atomic=True)(coroutine), "plain def"),
        (lambda: task(name="billing.charge")(undeclared), "both use the task name"),
        (lambda: task(aliases=["billing.old_charge"])(undeclared), "both use the task name"),
    ],
)
def test_a_bad_declaration_is_explained(declare, message):
    with pytest.raises((TypeError, ValueError), match=message):
        declare()
