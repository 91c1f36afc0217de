import pytest

from django_eddyq import control
from django_eddyq.conf.schema import parse_config
from django_eddyq.domain.limits import Limit, Rules, parse_rate
from tests.testapp.limit_tasks import step

PATTERNS = ["*", "t:*", "t:?", "t:1", "t:1*long", "a[bc]*", "a.+?", "x\\*", "%_?"]


@pytest.mark.parametrize(
    ("group", "pattern"),
    [
        ("t:1", "t:1"),
        ("t:2", "t:?"),
        ("t:22", "t:*"),
        ("t:", "t:*"),
        ("t:1long", "t:1*long"),
        ("T:1", "*"),
        ("a[bc]d", "a[bc]*"),
        ("abd", "*"),
        ("a.+é", "a.+?"),
        ("abbb", "*"),
        ("x\\y", "x\\*"),
        ("x*", "*"),
        ("%_1", "%_?"),
        ("ab1", "*"),
    ],
)
def test_an_exact_name_wins_then_the_longest_pattern(group, pattern):
    for patterns in (PATTERNS, PATTERNS[::-1]):
        assert Rules(dict.fromkeys(patterns, Limit(1))).find_pattern(group) == pattern


def test_no_pattern_covers_ungrouped_jobs():
    assert Rules({"*": Limit(1)}).of_group("") == Limit()


def test_names_that_differ_at_all_are_different_groups(manual_worker):
    names = ["a", "A", "a ", "á", "a%", "a'\"\\", "{a,b}", "NULL", "🎉", "😀", "x" * 200]
    control.set_limit("*", concurrency=1, rate="1/h")
    control.set_limit("A", concurrency=2)
    control.set_limit("a", concurrency=1)
    control.pause(group="🎉")
    manual_worker.enqueue_jobs(names, 3)

    assert manual_worker.start_jobs_and_get_groups() == sorted([*(name for name in names if name != "🎉"), "A"])
    manual_worker.complete_jobs()
    control.remove_limit("*")
    control.resume(group="🎉")
    assert set(manual_worker.start_jobs_and_get_groups()) == set(names)


@pytest.mark.parametrize(
    ("written", "per_second"),
    [("10/s", 10), (" 120 / MIN ", 2), ("5/10s", 0.5), ("36 per hour", 0.01), (0.5, 0.5), ("3", 3)],
)
def test_rates_may_be_written_in_several_ways(written, per_second):
    assert parse_rate(written, "rate") == pytest.approx(per_second)


@pytest.mark.parametrize("invalid", ["fast", "0/s", "-1/s", "1/0s", "10/week", "10/", True, [], float("nan"), 10**400])
def test_a_bad_rate_is_refused_with_examples(invalid):
    with pytest.raises(ValueError, match='rate must be a rate such as "10/s"'):
        control.set_limit("g", rate=invalid)
    _, problems = parse_config({"LIMITS": {"g": {"RATE": invalid}}}, {})
    assert 'EDDYQ["LIMITS"]["g"]["RATE"] must be a rate' in str(problems)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"concurrency": 0}, "must be a whole number"),
        ({"burst": 5}, "burst but no rate"),
        ({"ordered": True, "concurrency": 2}, "one job at a time"),
    ],
)
def test_a_limit_that_is_invalid_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        control.set_limit("g", **options)
    _, problems = parse_config({"LIMITS": {"g": {key.upper(): value for key, value in options.items()}}}, {})
    assert message.lower() in str(problems).lower()


@pytest.mark.parametrize("invalid", ["x" * 1000, "a\tb", "a\0", "\ud800", 1.5, ["a"]], ids=range(6))
def test_a_bad_group_or_pattern_is_refused(invalid):
    with pytest.raises(ValueError, match="The pattern must"):
        control.set_limit(invalid, concurrency=1)
    with pytest.raises(ValueError, match="group must"):
        control.pause(group=invalid)
    with pytest.raises(Exception, match="group must"):
        step.using(group=invalid).prepare(1)


def test_a_pause_names_one_declared_queue_or_one_group():
    with pytest.raises(ValueError, match="Did you mean 'default'"):
        control.pause("defualt")
    for arguments in ({}, {"queue": "default", "group": "g"}):
        with pytest.raises(TypeError, match="either a queue or a group"):
            control.pause(**arguments)
