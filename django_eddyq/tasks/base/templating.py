"""Protection from Django's template engine, which calls any method that a template names."""

from collections.abc import Callable
from typing import Any


def alters_data[F: Callable[..., Any]](method: F) -> F:
    """Mark `method` so that templates do not call it."""
    method.alters_data = True  # type: ignore[attr-defined]
    return method
