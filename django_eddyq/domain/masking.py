"""Masks secrets in logs, traces, the admin and command output. Stored data and a task's arguments are unchanged."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain, repeat
from typing import Any

from django_eddyq.domain.secret_index import MIN_SECRET_LENGTH, SecretIndex, Span
from django_eddyq.domain.secret_labels import SECRET_NAMES as SECRET_NAMES
from django_eddyq.domain.secret_labels import extract_literals, find_labelled_values, find_url_passwords
from django_eddyq.domain.secret_labels import is_secret_name as is_secret_name

MASK = "********"

_IDENTIFIER = re.compile(r"[\w.-]{1,64}")
# A key below a secret name that is more likely a secret itself than a field's name.
_RANDOM_KEY = re.compile(r"(?=\D*\d)\S{8,}")
_QUERY_PASSWORD = re.compile(r"[?&]password=([^\s&'\"]+)")
_NAME_KEYS = ("name", "Name", "key", "Key")
_VALUE_KEYS = ("value", "Value")


class Masker:
    """Masks the given `secrets` wherever they occur, and values whose labels match `pattern`."""

    def __init__(self, secrets: Iterable[str] = (), pattern: re.Pattern[str] = SECRET_NAMES) -> None:
        self._secrets = frozenset(secret for secret in secrets if len(secret) >= MIN_SECRET_LENGTH)
        self._index = SecretIndex(self._secrets)
        self._pattern = pattern

    def mask_text(self, text: str) -> str:
        text = _mask_spans(text, self._index.find_spans(text))
        text = _mask_spans(text, find_url_passwords(text))
        return _mask_spans(text, find_labelled_values(text, self._pattern))

    def mask_value(self, value: Any) -> Any:
        """Return a copy of `value` with the secrets in its keys and items masked, at any depth."""
        if isinstance(value, str):
            return self.mask_text(value)
        if isinstance(value, bytes):
            return self.mask_text(value.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        if isinstance(value, Mapping | list | tuple):
            items = [self.mask_named_value(names, item) for names, item in _label_items(value)]
            return dict(zip(self._mask_keys(value), items, strict=True)) if isinstance(value, Mapping) else items
        if value is None or isinstance(value, bool) or not self._secrets:
            return value
        # Another scalar, such as a number or a UUID, is masked only if its whole text is a secret.
        text = str(value)
        return MASK if self._index.find_spans(text) == [(0, len(text))] else value

    def mask_named_value(self, names: Iterable[object], value: Any) -> Any:
        """Return MASK if any of `names` is a secret name, or else `mask_value(value)`."""
        is_secret = any(is_secret_name(name, self._pattern) for name in names)
        return MASK if is_secret else self.mask_value(value)

    def _mask_keys(self, mapping: Mapping[Any, Any]) -> Iterator[Any]:
        """Yield the masked keys, numbering those that would otherwise be equal."""
        counts = Counter[Any]()
        for key in mapping:
            masked = self.mask_value(key) if isinstance(key, str | bytes | int) else key
            if masked != key:
                base = masked
                while masked in mapping or counts[masked]:
                    counts[base] += 1
                    masked = f"{base!s} ({counts[base]})"
                counts[masked] += 1
            yield masked


@lru_cache(maxsize=4)  # One report masks several texts, and a chunk makes a report for each member.
def get_masker(secrets: frozenset[str], pattern: re.Pattern[str] = SECRET_NAMES) -> Masker:
    return Masker(secrets, pattern)


def mask_arguments(
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    names: Sequence[str],
    pattern: re.Pattern[str] = SECRET_NAMES,
    secrets: Iterable[str] = (),
) -> tuple[list[Any], dict[str, Any]]:
    """Return masked copies of `args` and `kwargs`. `names` are the known names of the positional parameters."""
    masker = get_masker(frozenset(secrets), pattern)
    # A keyword is a parameter's name, which is never masked.
    return (
        [masker.mask_named_value([name], value) for name, value in _pair_with_names(args, names)],
        {name: masker.mask_named_value([name], value) for name, value in kwargs.items()},
    )


def mask_value(value: Any, pattern: re.Pattern[str] = SECRET_NAMES, secrets: Iterable[str] = ()) -> Any:
    return get_masker(frozenset(secrets), pattern).mask_value(value)


def mask_text(text: str, secrets: Iterable[str] = (), pattern: re.Pattern[str] = SECRET_NAMES) -> str:
    """Return `text` without `secrets`, the passwords of URLs, and values with a label such as `password=`."""
    return get_masker(frozenset(secrets), pattern).mask_text(text)


def extract_argument_secrets(
    args: Sequence[Any], kwargs: Mapping[str, Any], names: Sequence[str], pattern: re.Pattern[str] = SECRET_NAMES
) -> list[str]:
    """Return the text of each value that `mask_arguments` masks by its label, for use as `secrets` elsewhere."""
    secrets: list[str] = []
    for name, value in chain(_pair_with_names(args, names), kwargs.items()):
        secrets += _extract_secrets(value, is_secret_name(name, pattern), pattern)
    return list(dict.fromkeys(secrets))


def extract_url_passwords(text: str) -> list[str]:
    """Return the passwords in the user info and the query of each URL in `text`, still percent-encoded."""
    user_info_passwords = [text[start:end] for start, end in find_url_passwords(text)]
    return user_info_passwords + _QUERY_PASSWORD.findall(text)


def _mask_spans(text: str, spans: Iterable[Span]) -> str:
    parts, index = [], 0
    for start, end in spans:
        parts += [text[index:start], MASK]
        index = end
    return "".join([*parts, text[index:]])


def _pair_with_names(args: Sequence[Any], names: Sequence[str]) -> Iterator[tuple[str | None, Any]]:
    return zip(chain(names, repeat(None)), args, strict=False)


def _is_identifier(value: object) -> bool:
    value = value.decode("latin-1") if isinstance(value, bytes) else value
    return isinstance(value, str) and bool(_IDENTIFIER.fullmatch(value))


def _label_items(container: Mapping[Any, Any] | Sequence[Any]) -> Iterator[tuple[Sequence[object], Any]]:
    """Yield each item of `container` with the names that label it.

    Those are its key, the name in `{"name": …, "value": …}` or in a pair, or a command-line option before it.
    """
    if isinstance(container, Mapping):
        for key, item in container.items():
            entry_names = map(container.get, _NAME_KEYS) if key in _VALUE_KEYS else ()
            yield [key, *filter(_is_identifier, entry_names)], item
        return
    for previous, item in zip(chain([None], container), container, strict=False):
        is_label = len(container) == 2 or (isinstance(previous, str) and previous.startswith("--"))
        yield [previous] if is_label and _is_identifier(previous) else (), item


def _extract_secrets(value: Any, is_secret: bool, pattern: re.Pattern[str]) -> Iterator[str]:
    """Yield the text of each secret in `value`. With `is_secret`, every scalar in it is one."""
    if isinstance(value, Mapping | list | tuple):
        if is_secret and isinstance(value, Mapping):
            yield from (key for key in value if isinstance(key, str) and _RANDOM_KEY.fullmatch(key))
        for names, item in _label_items(value):
            is_item_secret = is_secret or any(is_secret_name(name, pattern) for name in names)
            yield from _extract_secrets(item, is_item_secret, pattern)
    elif isinstance(value, bytes):
        if is_secret:
            yield repr(value)[2:-1]
        with suppress(UnicodeDecodeError):
            yield from _extract_secrets(value.decode(), is_secret, pattern)
    elif value is not None and not isinstance(value, bool):
        if is_secret:
            yield str(value)
        if isinstance(value, str):
            for start, end in chain(find_url_passwords(value), find_labelled_values(value, pattern)):
                yield from extract_literals(value[start:end])
