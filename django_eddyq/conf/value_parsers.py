"""Parsers for single values of the EDDYQ setting. Each is a ValueParser: see parser.py."""

import re
from contextlib import suppress
from functools import partial
from typing import Any

from django_eddyq.domain import values
from django_eddyq.domain.masking import SECRET_NAMES

MIN_TOKEN_LENGTH = 16

_MATCH_NOTHING = re.compile("(?!)")
_SEPARATING_COMMA = re.compile(r"\s*,\s*(?![^{\[]*[}\]])")  # Not one in a quantifier or a character class.

parse_positive_seconds = partial(values.parse_seconds, positive=True)


def parse_list(value: Any, path: str) -> Any:
    if not isinstance(value, list | tuple):
        raise ValueError(f"{path} must be a list, not {values.abbreviate_repr(value)}.")
    return value


def parse_dict(value: Any, path: str) -> Any:
    if not isinstance(value, dict):
        raise ValueError(f"{path} must be a dict, not {values.abbreviate_repr(value)}.")
    return value


def parse_order(value: Any, path: str) -> str:
    order = str(value).strip().lower()
    if order not in ("fifo", "lifo"):
        raise ValueError(f'{path} must be "fifo" or "lifo", not {values.abbreviate_repr(value)}.')
    return order


def parse_secret_names(value: Any, path: str) -> re.Pattern[str]:
    """Accept a regular expression, a list of them, True for the default pattern, or False to match no name."""
    if isinstance(value, re.Pattern) and isinstance(value.pattern, str):
        return value
    with suppress(ValueError):
        return SECRET_NAMES if values.parse_boolean(value, path) else _MATCH_NOTHING
    patterns = [value] if isinstance(value, str) else value
    is_non_empty_list = isinstance(patterns, list | tuple) and len(patterns) > 0
    if not is_non_empty_list or not all(isinstance(pattern, str) and pattern.strip() for pattern in patterns):
        raise ValueError(
            f"{path} must be a regular expression, a list of them or False, not {values.abbreviate_repr(value)}."
        )
    # Commas separate alternatives too. Otherwise "iban, ssn" from the environment would mask nothing.
    alternatives = [_SEPARATING_COMMA.sub("|", pattern.strip(" ,")) for pattern in patterns]
    try:
        return re.compile("|".join(alternatives), re.IGNORECASE)
    except re.error as error:
        raise ValueError(f"{path} is not a valid regular expression: {error}.") from None


def parse_fraction(value: Any, path: str) -> float:
    """Accept a number above 0 and up to 1, or a percentage."""
    text = str(value).strip()
    with suppress(ValueError):
        fraction = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        if 0 < fraction <= 1:
            return fraction
    raise ValueError(
        f'{path} must be above 0 and at most 1, such as 0.25 or "25%", not {values.abbreviate_repr(value)}.'
    )


def parse_bearer_token(value: Any, path: str) -> str:
    # The message omits the value, which is a secret.
    if not isinstance(value, str) or not re.fullmatch(rf"[!-~]{{{MIN_TOKEN_LENGTH},}}", value.strip()):
        raise ValueError(
            f"{path} must be a string of at least {MIN_TOKEN_LENGTH} ASCII characters, without spaces. "
            "Make one with secrets.token_urlsafe()."
        )
    return value.strip()
