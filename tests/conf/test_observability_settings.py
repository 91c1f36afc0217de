import pytest
from django.core.exceptions import ImproperlyConfigured

from django_eddyq.conf import get_config


@pytest.mark.parametrize("rate", [0.5, "0.5", " 50 % "])
def test_health_thresholds_accept_numbers_and_strings(configure, rate):
    configure(HEALTH={"failure_rate": rate, "BACKLOG_AGE": "30"})
    defaults = {"schedule_delay": 60, "outbox_lag": 60, "job_duration": 3600, "require_aof": True}
    assert vars(get_config().health) == {"backlog_age": 30, "failure_rate": 0.5, **defaults}


@pytest.mark.parametrize("rate", [0, 25, "nan", "101%", True])
def test_a_failure_rate_must_be_a_fraction(configure, rate):
    configure(HEALTH={"FAILURE_RATE": rate})
    with pytest.raises(ImproperlyConfigured, match="FAILURE_RATE.*25%"):
        get_config()


@pytest.mark.parametrize("token", ["guessable", "guessable with spaces in it", b"guessable" * 3, True])
def test_a_weak_token_is_refused_and_not_shown(configure, token):
    configure(MONITORING_TOKEN=token)
    with pytest.raises(ImproperlyConfigured, match="MONITORING_TOKEN.*at least 16") as raised:
        get_config()
    assert "guessable" not in str(raised.value)
