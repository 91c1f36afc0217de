"""The version check that the serializers share. docs/stored-format.md describes the formats and how to change them.

Version 1 is unmarked. A later version is a JSON object whose FORMAT_VERSION_KEY holds its number.
"""

from django_eddyq.domain.errors import EddyqError
from django_eddyq.domain.values import abbreviate_repr

FORMAT_VERSION_KEY = "format_version"


class UnsupportedFormatError(EddyqError):
    """Stored data has a format version that this release cannot read."""


def require_format_version(stored: object, supported_version: int, label: str) -> None:
    """Raise UnsupportedFormatError if the decoded JSON `stored` is marked with another version.

    `label` names the kind of data in the message.
    """
    version = stored.get(FORMAT_VERSION_KEY, 1) if isinstance(stored, dict) else 1
    if version != supported_version:
        raise UnsupportedFormatError(
            f"Cannot read a stored {label} with {FORMAT_VERSION_KEY}={abbreviate_repr(version)}: this release reads "
            f"version {supported_version}. Upgrade django-eddyq in this process."
        )
