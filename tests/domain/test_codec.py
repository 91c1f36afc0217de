import enum
import json
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from django.db import models
from django.http import QueryDict
from django.utils.functional import lazy
from django.utils.safestring import mark_safe
from django.utils.translation import gettext_lazy
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from django_eddyq import InvalidValue
from django_eddyq.domain.codec import Encoder, EncodingError, decode_value
from django_eddyq.tasks.base.encoding import encode_value
from tests.testapp.models import Order

deterministic = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))

texts = st.text(st.characters(exclude_categories=()) | st.sampled_from('\0\ud83d\ude00"\\${'), max_size=8)
keys = texts | st.sampled_from(["$", "$uuid", "$dict", "$str", "$decimal", "$datetime", "$bytes"])
zones = st.sampled_from([None, UTC, timezone(timedelta(hours=5, minutes=45)), ZoneInfo("America/New_York")])
scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False, allow_infinity=False),
    texts,
    st.binary(max_size=8),
    st.uuids(),
    st.decimals(allow_nan=False, allow_infinity=False),
    st.datetimes(timezones=zones),
    st.times(timezones=zones),
    st.dates(),
    st.timedeltas(),
)
any_values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=12)


class Colour(models.TextChoices):
    RED = "red"


class Size(models.IntegerChoices):
    LARGE = 3


class Plain(enum.StrEnum):
    A = "a"


def encode(value):
    return encode_value(value, "store it", "value")


@deterministic
@given(any_values)
def test_values_round_trip(value):
    # Unlike ==, repr tells 1 from 1.0 and True, 1.10 from 1.1, and one offset or fold from another.
    assert repr(decode_value(encode(value))) == repr(value)


@deterministic
@given(st.lists(any_values, max_size=3), st.dictionaries(keys, any_values, max_size=3))
def test_calls_round_trip_through_printable_ascii_json(args, kwargs):
    text = Encoder(2**20).encode_call(args, kwargs)
    assert text.isascii() and text.isprintable()
    assert len(json.loads(text)) == 2
    assert repr(decode_value(text)) == repr([args, kwargs])


@deterministic
@given(scalars)
def test_a_dict_that_imitates_an_encoded_value_stays_a_dict(value):
    imitation = json.loads(encode(value))
    assert repr(decode_value(encode(imitation))) == repr(imitation)


@deterministic
@given(any_values)
def test_the_size_limit_is_exact(value):
    size = len(Encoder(2**20).encode_call([value], {}))
    assert len(Encoder(size).encode_call([value], {})) == size
    with pytest.raises(EncodingError):
        Encoder(size - 1).encode_call([value], {})


def test_the_repeated_hour_keeps_its_offset():
    second_occurrence = datetime(2027, 11, 7, 1, 30, fold=1, tzinfo=ZoneInfo("America/New_York"))
    assert decode_value(encode(second_occurrence)).isoformat() == "2027-11-07T01:30:00-05:00"


def test_a_zone_that_this_host_lacks_becomes_its_offset():
    text = encode(datetime(2027, 1, 1, tzinfo=ZoneInfo("Europe/Paris"))).replace("Paris", "Atlantis")
    assert decode_value(text).isoformat() == "2027-01-01T00:00:00+01:00"


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ((1, (2,)), [1, [2]]),
        (gettext_lazy("untranslated"), "untranslated"),
        (mark_safe("<b>"), "<b>"),
        (Colour.RED, "red"),
        (Size.LARGE, 3),
        ({Colour.RED: 1}, {"red": 1}),
    ],
)
def test_tuples_and_djangos_wrapper_types_are_decoded_as_plain_types(value, expected):
    decoded = decode_value(encode(value))
    assert (decoded, type(decoded)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (float("nan"), "is nan, not a finite number"),
        (float("-inf"), "is -inf"),
        (Decimal("NaN"), "not a finite number"),
        ({1: 2}, "has the key 1, which is not a string"),
        ({1}, "is a set instance"),
        (Plain.A, "is a Plain instance"),
        (bytearray(), "is a bytearray instance"),
        (lazy(lambda: 1, int)(), "instance"),
        (Order(), "is an Order instance. Pass value['a'][1].pk"),
        (Order.objects.all(), "is a QuerySet"),
        (QueryDict("a=1&a=2"), "is a QueryDict"),
        (2**20_000, "is an integer of over"),
        ("x" * 2**20, "MAX_PAYLOAD"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_encoding_error_gives_the_path_and_the_reason(value, reason):
    with pytest.raises(InvalidValue) as raised:
        encode({"a": [0, value]})
    assert "value['a'][1] " in str(raised.value)
    assert reason in str(raised.value)


def test_a_value_that_contains_itself_is_refused():
    cycle = []
    cycle += [cycle, cycle]
    with pytest.raises(InvalidValue, match="contains itself"):
        encode(cycle)


def test_a_small_value_that_expands_exponentially_is_refused():
    value = ["x" * 1000]
    for _ in range(60):
        value = [value, value]
    with pytest.raises(InvalidValue, match="larger than"):
        encode(value)
