"""Annotations may name what is imported only for type checkers."""

from typing import TYPE_CHECKING

import pytest

from django_eddyq import resource, task
from django_eddyq.tasks.secrets import collect_secrets_to_mask
from django_eddyq.testing import drain
from tests.contract.frameworks import tasks as django

if TYPE_CHECKING:
    from collections.abc import Sequence
    from numbers import Integral

    from django_eddyq import TaskContext


@task(unique=True)
def count(items: Sequence[int], password: Sequence[str] = "") -> Integral:
    return len(items)


@django.task(takes_context=True)
def count_on_django(context: TaskContext, items: Sequence[int]) -> Integral:
    return len(items)


def double(numbers: list[Integral]) -> Sequence[Integral]:
    return [2 * number for number in numbers]


def seven() -> Integral:
    return 7


@task(takes_context=True)
def provided(context: TaskContext) -> Integral:
    return context.resource(resource(seven))


def test_jobs_run(store):
    jobs = [count.enqueue([1]), count_on_django.enqueue([1, 2]), task(chunk_size=2)(double).enqueue(2)]
    jobs.append(provided.enqueue())
    drain(advance=60)
    assert [job.result(0) for job in jobs] == [1, 2, 4, 7]


def test_secret_parameters_are_found(store):
    assert "open-sesame" in collect_secrets_to_mask(count.enqueue([1], "open-sesame").record)


def test_a_wrong_call_shows_the_signature_as_written(store):
    with pytest.raises(TypeError) as refusal:
        count.enqueue()
    assert "It takes (items: Sequence[int], password: Sequence[str] = '') -> Integral." in str(refusal.value)
