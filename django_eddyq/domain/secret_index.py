"""Finds known secret values in text, in time that is linear in the size of both."""

import json
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from html import escape
from itertools import islice
from urllib.parse import quote, quote_plus, unquote

from django_eddyq.domain.values import sanitize_text

type Span = tuple[int, int]  # The start index and the exclusive end index.

MIN_SECRET_LENGTH = 4  # Masking every "1" or "eu" would garble a traceback, and reveal the value.
SEGMENT_LENGTH = 64  # Longer secrets are indexed in segments, which bounds the work at each position of a text.
MAX_SEARCHED_PREFIXES = 32  # Up to this many, one str.find() pass for each is faster than testing every position.
MAX_TRUNCATIONS = 100

# Where `sanitize_text` or reprlib has truncated a text, possibly inside a secret.
_TRUNCATION = re.compile(r" … \d+ characters cut … |\.\.\.")
_AUTH_SCHEME = re.compile(r"\A(?:bearer|basic|token) +", re.IGNORECASE)
_FORMATTED_NUMBER = re.compile(r"[\d -]{9,40}")


class SecretIndex:
    """The segments of every encoding of `secrets`, indexed by their first MIN_SECRET_LENGTH characters."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._segments = {segment for secret in secrets for segment in _generate_segments(secret)}
        lengths_by_prefix: dict[str, set[int]] = defaultdict(set)
        for segment in self._segments:
            lengths_by_prefix[segment[:MIN_SECRET_LENGTH]].add(len(segment))
        self._lengths_by_prefix = {
            prefix: sorted(lengths, reverse=True) for prefix, lengths in lengths_by_prefix.items()
        }
        self._sorted = sorted(self._segments)
        self._sorted_reversed = sorted(segment[::-1] for segment in self._segments)

    def find_spans(self, text: str) -> list[Span]:
        """Return the sorted, disjoint spans of `text` that hold a secret, or the part of one next to a truncation."""
        if not self._segments:
            return []
        spans = [(start, end) for start in self._find_prefixes(text) if (end := self._match_longest(text, start))]
        starts, ends = {start for start, _ in spans}, {end for _, end in spans}
        for truncation in islice(_TRUNCATION.finditer(text), MAX_TRUNCATIONS):
            left, right = truncation.span()
            before, after = text[max(0, left - SEGMENT_LENGTH) : left], text[right : right + SEGMENT_LENGTH]
            spans.append((left - _measure_overlap(before, self._sorted), left))
            spans.append((right, right + _measure_overlap(after[::-1], self._sorted_reversed)))
            # A remainder of a long secret can be too short to recognise, except by the segment that it adjoins.
            for length in range(1, MIN_SECRET_LENGTH):
                if left - length in ends:
                    spans.append((left - length, left))
                if right + length in starts:
                    spans.append((right, right + length))
        return _merge_spans(spans)

    def _match_longest(self, text: str, start: int) -> int | None:
        """Return the end of the longest segment at index `start` of `text`."""
        for length in self._lengths_by_prefix[text[start : start + MIN_SECRET_LENGTH]]:
            if (candidate := text[start : start + length]) in self._segments:
                return start + len(candidate)
        return None

    def _find_prefixes(self, text: str) -> Iterator[int]:
        """Yield each index of `text` at which the prefix of a segment occurs."""
        prefixes = self._lengths_by_prefix
        if len(prefixes) > MAX_SEARCHED_PREFIXES:
            yield from (index for index in range(len(text)) if text[index : index + MIN_SECRET_LENGTH] in prefixes)
            return
        for prefix in prefixes:
            index = -1
            while (index := text.find(prefix, index + 1)) >= 0:
                yield index


def _generate_segments(secret: str) -> Iterator[str]:
    """Yield each encoding of `secret` in segments. The last overlaps the one before it, so that it has full length."""
    if len(secret) < MIN_SECRET_LENGTH:
        return
    for encoded in _list_encodings(secret):
        if len(encoded) >= MIN_SECRET_LENGTH:
            last_start = max(0, len(encoded) - SEGMENT_LENGTH)
            for start in range(0, len(encoded), SEGMENT_LENGTH):
                yield encoded[min(start, last_start) : start + SEGMENT_LENGTH]


def _measure_overlap(text: str, sorted_segments: list[str]) -> int:
    """Return the length of the longest suffix of `text` with which a segment starts, or 0 if it is too short."""
    for length in range(len(text), MIN_SECRET_LENGTH - 1, -1):
        suffix = text[-length:]
        index = bisect_left(sorted_segments, suffix)
        if index < len(sorted_segments) and sorted_segments[index].startswith(suffix):
            return length
    return 0


def _merge_spans(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        elif start < end:
            merged.append((start, end))
    return merged


def _list_encodings(secret: str) -> set[str]:
    """Return `secret` as it appears in repr(), JSON, HTML, a URL or a job's history, and without its formatting."""
    encodings = {secret, _AUTH_SCHEME.sub("", secret)}
    if _FORMATTED_NUMBER.fullmatch(secret):
        encodings.add(secret.replace(" ", "").replace("-", ""))
    if secret.isascii() and secret.replace("_", "").replace("-", "").isalnum():
        return encodings
    raw = secret.encode(errors="backslashreplace")
    escaped = {repr(secret)[1:-1], json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1]}
    return {
        *encodings,
        *escaped,
        *(repr(text)[1:-1] for text in escaped),
        *(repr(raw)[2:-1], escape(secret), quote(raw), quote(raw, safe=""), quote_plus(raw), unquote(secret)),
        *(sanitize_text(secret, len(secret)), sanitize_text(secret, len(secret), keep="\n\t")),
    }
