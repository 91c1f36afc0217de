"""Encodes arguments, results, metadata and stream items as ASCII JSON. A value that would not round-trip is rejected.

A type that JSON lacks is encoded as an object with one key, its tag, which starts with "$". A user's dict of that shape
is escaped with the tag "$dict".
"""

import json
import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from json.encoder import encode_basestring_ascii
from math import isfinite
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from django_eddyq.domain.values import abbreviate_repr

MAX_DEPTH = 100
MAX_REPORTED_KEYS = 12
MAX_INTEGER_BITS = 14_000  # Just within the default of sys.get_int_max_str_digits().

_SURROGATE = re.compile("[\ud800-\udfff]")


class EncodingError(Exception):
    """A value cannot be encoded. In `cure`, "{}" is replaced with the value's location."""

    def __init__(self, problem: str, cure: str = "") -> None:
        self.problem, self.cure = problem, cure
        self.path: list[str | int] = []  # The keys and indexes that lead to it. Each container prepends its own.

    def format_message(self, root: str, *, skip: int = 0) -> str:
        """Return the message. The location is the name `root`, subscripted with `path` after its first `skip` keys."""
        keys = self.path[skip:]
        location = root + "".join(f"[{abbreviate_repr(key)}]" for key in keys[:MAX_REPORTED_KEYS])
        if len(keys) > MAX_REPORTED_KEYS:
            location += "…"
        return f"{location} {self.problem}. {self.cure.replace('{}', location)}".strip()


def _add_tag(tag: str, content: str) -> str:
    return f'{{"${tag}":{content}}}'


def _encode_base64(data: bytes) -> str:
    return f'"{b64encode(data).decode()}"'


def _encode_string(value: str) -> str:
    # encode_basestring_ascii is undocumented, but several times faster than json.dumps. tests/compat checks it.
    if value.isascii() or not _SURROGATE.search(value):
        return encode_basestring_ascii(value)
    # JSON would merge two adjacent surrogates into one character.
    return _add_tag("str", _encode_base64(value.encode("utf-8", "surrogatepass")))


def _encode_integer(value: int) -> str:
    if value.bit_length() > MAX_INTEGER_BITS:
        raise EncodingError(f"is an integer of over {MAX_INTEGER_BITS} bits", "Pass it as bytes.")
    return repr(value)


def _encode_float(value: float) -> str:
    if not isfinite(value):
        raise EncodingError(f"is {value}, not a finite number", "Use None or a string instead.")
    return repr(value)


def _encode_decimal(value: Decimal) -> str:
    if not value.is_finite():
        raise EncodingError(f"is {value}, not a finite number", "Use None or a string instead.")
    return _add_tag("decimal", f'"{value}"')


def _encode_datetime_or_time(value: datetime | time) -> str:
    zone = getattr(value.tzinfo, "key", None) or ""
    tag = "time" if isinstance(value, time) else "datetime"
    return _add_tag(tag, f'["{value.isoformat()}",{encode_basestring_ascii(zone)},{value.fold}]')


def _encode_date(value: date) -> str:
    return _add_tag("date", f'"{value.isoformat()}"')


def _encode_date_subclass(value: date) -> str | None:
    """Encode a subclass of date or datetime, such as freezegun's, as its base class. Return None if that is lossy."""
    if isinstance(value, datetime):
        plain = datetime.combine(value.date(), value.timetz())
        return _encode_datetime_or_time(plain) if value == plain else None
    plain_date = date(value.year, value.month, value.day)
    return _encode_date(plain_date) if value == plain_date else None


def _decode_datetime_or_time(cls: Any, text: str, zone: str, fold: int) -> Any:
    """Return an instance of `cls`, datetime or time. It has a fixed UTC offset if `zone` does not reproduce that."""
    fixed = cls.fromisoformat(text).replace(fold=fold)
    if zone:
        with suppress(ZoneInfoNotFoundError):
            zoned = fixed.replace(tzinfo=ZoneInfo(zone))
            # The zone's rules may differ on this host; the offset is what must not change.
            if zoned.utcoffset() == fixed.utcoffset():
                return zoned
    return fixed


_SCALAR_ENCODERS: dict[type, Callable[[Any], str]] = {
    str: _encode_string,
    int: _encode_integer,
    float: _encode_float,
    bool: lambda value: "true" if value else "false",
    type(None): lambda value: "null",
    UUID: lambda value: _add_tag("uuid", f'"{value}"'),
    Decimal: _encode_decimal,
    datetime: _encode_datetime_or_time,
    time: _encode_datetime_or_time,
    date: _encode_date,
    timedelta: lambda value: _add_tag("timedelta", f"[{value.days},{value.seconds},{value.microseconds}]"),
    bytes: lambda value: _add_tag("bytes", _encode_base64(value)),
}

_DECODERS_BY_TAG: dict[str, Callable[[Any], Any]] = {
    "$str": lambda content: b64decode(content).decode("utf-8", "surrogatepass"),
    "$uuid": UUID,
    "$decimal": Decimal,
    "$datetime": lambda content: _decode_datetime_or_time(datetime, *content),
    "$time": lambda content: _decode_datetime_or_time(time, *content),
    "$date": date.fromisoformat,
    "$timedelta": lambda content: timedelta(*content),
    "$bytes": b64decode,
    "$dict": dict,
}


class Encoder:
    """Encodes values of up to `limit` bytes.

    `simplify` is called with each value of another type than the supported ones. It returns a supported equivalent or
    the value itself, or raises EncodingError.
    """

    def __init__(self, limit: int, simplify: Callable[[Any], Any] = lambda value: value) -> None:
        self.limit = limit
        self.simplify = simplify
        self._scalar_encoders = _SCALAR_ENCODERS

    def encode(self, value: Any, depth: int = 0) -> str:
        value_type = type(value)
        if encode_scalar := self._scalar_encoders.get(value_type):
            text = encode_scalar(value)
            if len(text) > self.limit:
                raise self._build_size_error()
            return text
        if depth >= MAX_DEPTH:
            raise EncodingError(f"is nested more than {MAX_DEPTH} levels deep, or contains itself", "Flatten it.")
        if value_type is not list and value_type is not dict:
            simplified = self.simplify(value)
            if simplified is not value:
                return self.encode(simplified, depth + 1)
        if isinstance(value, dict):
            return self._encode_mapping(value, depth + 1)
        if isinstance(value, list | tuple):
            return self._encode_sequence(value, depth + 1)
        return self._encode_other_type(value, depth)

    def _encode_other_type(self, value: Any, depth: int) -> str:
        if isinstance(value, date) and (text := _encode_date_subclass(value)):
            return text
        value_type = type(value)
        article = "an" if value_type.__name__[:1].lower() in "aeio" else "a"
        raise EncodingError(
            f"is {article} {value_type.__name__} instance",
            "Use JSON values, UUID, Decimal, datetime, date, time, timedelta or bytes.",
        )

    def encode_call(self, args: tuple[Any, ...] | list[Any], kwargs: dict[str, Any]) -> str:
        """Encode `[args, kwargs]`. The path of an EncodingError starts with the argument's index or keyword."""
        text = f"[{self._encode_sequence(args, 0)},{self._encode_mapping(kwargs, 0) if kwargs else '{}'}]"
        if len(text) > self.limit:
            raise self._build_size_error()
        return text

    def _encode_sequence(self, items: Sequence[Any], depth: int) -> str:
        parts: list[str] = []
        remaining_bytes = self.limit
        try:
            for item in items:
                encode_scalar = self._scalar_encoders.get(type(item))
                text = encode_scalar(item) if encode_scalar else self.encode(item, depth)
                remaining_bytes -= len(text) + 1
                if remaining_bytes < 0:
                    raise self._build_size_error()
                parts.append(text)
        except EncodingError as error:
            error.path.insert(0, len(parts))
            raise
        return f"[{','.join(parts)}]"

    def _encode_mapping(self, items: Mapping[Any, Any], depth: int) -> str:
        pairs = []
        remaining_bytes = self.limit
        has_non_string_key = False
        for key, item in items.items():
            key_text = _encode_string(key) if type(key) is str else self._encode_other_key(key)
            try:
                pair = key_text, self.encode(item, depth)
                remaining_bytes -= len(pair[0]) + len(pair[1]) + 2
                if remaining_bytes < 0:
                    raise self._build_size_error()
            except EncodingError as error:
                error.path.insert(0, key)
                raise
            has_non_string_key = has_non_string_key or key_text[0] != '"'
            pairs.append(pair)
        resembles_tag = len(pairs) == 1 and pairs[0][0].startswith('"$')
        if has_non_string_key or resembles_tag:
            return _add_tag("dict", "[" + ",".join(f"[{key},{item}]" for key, item in pairs) + "]")
        return "{" + ",".join(map(":".join, pairs)) + "}"

    def _encode_other_key(self, key: Any) -> str:
        plain_key = self.simplify(key)
        if type(plain_key) is not str:
            raise EncodingError(
                f"has the key {abbreviate_repr(key)}, which is not a string", "Convert its keys with str()."
            )
        return _encode_string(plain_key)

    def _build_size_error(self) -> EncodingError:
        return EncodingError(
            f"makes the payload larger than {self.limit} bytes",
            'Store the data elsewhere and pass a reference, or raise EDDYQ["MAX_PAYLOAD"].',
        )


class LenientEncoder(Encoder):
    """Also accepts what Django's `normalize_json` does.

    That is any mapping or sequence, scalar keys, non-finite floats, and subclasses of scalars such as enum members.
    """

    def __init__(self, limit: int, simplify: Callable[[Any], Any]) -> None:
        super().__init__(limit, simplify)
        self._scalar_encoders = _SCALAR_ENCODERS | {float: json.dumps}

    def _encode_other_type(self, value: Any, depth: int) -> str:
        match value:
            case str():
                return self.encode("".join(value))
            case int():
                return self.encode(int(value))
            case float():
                return self.encode(float(value))
            case bytes():
                return self.encode(bytes(value))
            case Mapping():
                return self._encode_mapping(value, depth + 1)
            case Sequence():
                return self._encode_sequence(value, depth + 1)
        return super()._encode_other_type(value, depth)

    def _encode_other_key(self, key: Any) -> str:
        if isinstance(key, str | int | float | None):
            return self.encode(key)
        if isinstance(key, bytes):
            with suppress(UnicodeDecodeError):
                return _encode_string(key.decode())
        return super()._encode_other_key(key)


def _decode_object(item: dict[str, Any]) -> Any:
    if len(item) == 1:
        ((key, content),) = item.items()
        if key[:1] == "$":
            return _DECODERS_BY_TAG[key](content)
    return item


_decode_plain_json = json.JSONDecoder().raw_decode
_decode_tagged_json = json.JSONDecoder(object_hook=_decode_object).raw_decode


def decode_value(text: str) -> Any:
    # The object hook is slow, so it is used only if `text` may contain a tag.
    return (_decode_tagged_json if '{"$' in text else _decode_plain_json)(text)[0]
