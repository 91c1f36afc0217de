"""Simpler forms of a job's history, for a store that rejects the original."""

from collections.abc import Iterator

from django_eddyq.domain import history
from django_eddyq.domain.values import sanitize_text

MAX_FALLBACK_MESSAGE_LENGTH = 200


def escape_non_ascii(text: str) -> str:
    return text.encode("ascii", "backslashreplace").decode()


def describe_rejection(error: Exception) -> str:
    """Return the first line of the store's message as ASCII. Later lines may quote the job's row, secrets included."""
    return escape_non_ascii(sanitize_text(str(error).strip().partition("\n")[0], MAX_FALLBACK_MESSAGE_LENGTH))


def simplify_history(text: str) -> Iterator[str]:
    """Yield ASCII forms of the history `text`, each with less information than the one before."""
    # Only the summary line changes: the records are ASCII JSON, and keep the original characters.
    yield escape_non_ascii(text)
    latest = history.parse_history(text)[-1]._replace(traceback="")
    for message in (sanitize_text(latest.message, MAX_FALLBACK_MESSAGE_LENGTH), "The message could not be stored."):
        yield escape_non_ascii(history.serialize_history([latest._replace(message=message)]))
