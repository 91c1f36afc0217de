from datetime import timedelta

import pytest

from django_eddyq import Backoff, Fail, JobTimeout, Retry, Snooze
from django_eddyq.domain.retry import RetryPolicy

CONSTANT_BACKOFF = Backoff(7, factor=1, jitter=0)


def test_the_delay_doubles_up_to_the_cap():
    backoff = Backoff(base=2, cap=timedelta(seconds=20), jitter=0)
    assert [backoff(attempt) for attempt in (1, 2, 3, 4, 5, 2**31)] == [2, 4, 8, 16, 20, 20]


@pytest.mark.parametrize(("attempt", "minimum", "maximum"), [(1, 0.75, 1.25), (3, 3, 5), (50, 225, 300)])
def test_jitter_spreads_the_delays_even_at_the_cap(attempt, minimum, maximum):
    delays = {Backoff()(attempt) for _ in range(200)}
    assert len(delays) > 190
    assert minimum <= min(delays) < max(delays) <= maximum


def test_a_long_base_is_not_cut_by_the_default_cap():
    assert Backoff(base=3600, jitter=0)(1) == 3600


def test_the_steepest_backoff_does_not_overflow():
    assert Backoff(base=timedelta(days=9999), factor=1000, jitter=0)(10**6) == 9999 * 86_400


@pytest.mark.parametrize(
    ("option", "value"), [("base", -1), ("base", "soon"), ("cap", float("nan")), ("factor", 0.5), ("jitter", 25)]
)
def test_a_bad_backoff_names_its_option(option, value):
    with pytest.raises(ValueError, match=option):
        Backoff(**{option: value})


@pytest.mark.parametrize(
    ("error", "attempt", "expected_delay"),
    [
        (OSError(), 2, 7),
        (OSError(), 3, None),
        (ConnectionResetError(), 1, 7),
        (ValueError(), 1, None),
        (Fail(), 1, None),
        (Retry(), 1, 7),
        (Retry(after=0), 1, 0),
        (Retry(after=timedelta(hours=1)), 1, 3600),
        (Retry(after=1), 3, None),
    ],
)
def test_the_policy_decides_by_error_and_attempt(error, attempt, expected_delay):
    assert RetryPolicy(3, CONSTANT_BACKOFF, ("builtins.OSError",)).get_retry_delay(error, attempt) == expected_delay


def test_a_timeout_is_retried_whatever_retry_on_says():
    assert RetryPolicy(3, CONSTANT_BACKOFF, ()).get_retry_delay(JobTimeout(), 1) == 7


def test_a_delay_in_place_of_the_message_is_refused():
    with pytest.raises(TypeError, match=r"Retry\(after=30\)"):
        Retry(30)


@pytest.mark.parametrize("exception_class", [Retry, Snooze])
def test_a_negative_delay_is_refused(exception_class):
    with pytest.raises(ValueError, match="zero or more"):
        exception_class(after=-1)
