"""Reads the signature of a user's function without evaluating its annotations."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from typing import Any


def get_signature(function: Callable[..., Any], *, follow_wrapped: bool = True) -> inspect.Signature:
    """Return the signature with string annotations, which may use names that are imported only for type checkers."""
    return inspect.signature(function, follow_wrapped=follow_wrapped, annotation_format=Format.STRING)
