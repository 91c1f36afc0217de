"""Recognises secrets by their labels: a parameter's name, or the name before a value in a URL, JSON or a header."""

import re
from collections.abc import Iterator
from functools import lru_cache

from django_eddyq.domain.secret_index import Span

MAX_CACHED_NAME_LENGTH = 64

_PERSONAL_NUMBERS = (
    r"(?:card|cc|account|routing|passport|licen[cs]e)[-_]?(?:number|num|no)s?(?![a-z])"
    r"|(?:credit|debit)[-_]?card|social[-_]?security|(?:tax|national)[-_]?id(?![a-z])|security[-_]?code"
    r"|(?<![a-z])(?:ssns?|ibans?|pan|pin|cv[cv]2?)(?![a-z])"
)
# The words of Django's SafeExceptionReporterFilter and a few more, but not as part of "author", "monkey" or "capital".
SECRET_NAMES = re.compile(
    r"secret(?!ar)|token(?!i[sz])|signature|cookie|credential|passw(?:or)?d|passphrase|passcode"
    r"|auth(?!or(?!i[sz]ation))"
    r"|(?<!mon)(?<!don)(?<!tur)(?<!hoc)(?<!joc)(?<!whis)keys?(?![a-z])"
    r"|(?<!by)(?<!com)pass(?![a-z])"
    rf"|(?<![a-z])(?:api|pwd|t?otp|jwt|sig)(?![a-z])|{_PERSONAL_NUMBERS}",
    re.IGNORECASE,
)

_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[-\s]")
# The second form is a password with a slash that should have been percent-encoded, but not "host:80/@name".
_URL_PASSWORD = re.compile(r"://[^\s/:\[]{0,256}:([^\s/]{1,2048}|(?!\d+/)[^\s@]{1,256})(?=@)")

# Every repetition in a label is bounded, and every value that is scanned is consumed, so a search takes linear time.
_QUOTE = r"""\\{0,7}["']"""  # Escaped once more for each level of JSON or repr() around it.
_NAME = r"[\w.%\[\]-]{1,64}+"
_SPACE = r"\s{0,32}+"
# Rejects most positions of prose before the alternatives are tried, which is several times faster.
_LABEL_START = r"""(?=[\w.%-]{1,70}+(?:[=\[]|["']?:)|["'\[(?&;#]|bearer )"""
_LABEL_KINDS = "|".join(
    [
        # {"name": "Authorization", "value": …}
        rf"""["'](?:name|key){_QUOTE}:{_SPACE}{_QUOTE}(?P<entry>{_NAME}){_QUOTE},"""
        rf"{_SPACE}{_QUOTE}value{_QUOTE}:{_SPACE}",
        # "apiKey": …, if a literal follows. A traceback's source lines have variables there.
        rf"""["'](?P<key>[\w. -]{{1,64}}+){_QUOTE} ?:{_SPACE}(?=b?{_QUOTE}|[\d\[{{(])""",
        # ["Authorization", "…"]
        rf"(?<![\w\])])[\[(]{_SPACE}b?{_QUOTE}(?P<pair>{_NAME}){_QUOTE},{_SPACE}(?=b?{_QUOTE})",
        # ?key=…, and the first field of a form body
        rf"[?&;#](?P<query>{_NAME})=(?!=)",
        rf"""(?<![^"'])(?P<form>{_NAME})=(?=[^\s&"']{{1,512}}+&)""",
        r"(?<![\w-])(?P<header>(?:proxy-)?authorization|(?:set-)?cookie|api-key|x-[\w-]{1,64}+): ",
        r"\bbearer (?=[\w.~+/-]{16})",
        # Narrower than SECRET_NAMES: "key=" and "auth=" are common in source lines.
        r"(?:passw(?:or)?d|pwd|secret|token|signature|(?:api|secret|access|private)[-_]?key"
        rf"""|{_PERSONAL_NUMBERS})(?:=(?!=)|["']: ?)""",
    ]
)
_LABEL = re.compile(f"{_LABEL_START}(?:{_LABEL_KINDS})", re.IGNORECASE)
_SEPARATOR = re.compile(r"""=[^=]|["'] ?[:,]|: |earer """)  # Text without one, such as Base64, has no label.
_STRING = (
    r"""b?(?P<quote>["'])(?P<plain>(?:(?!(?P=quote))[^\\\n]|\\.)*+)(?P=quote)?"""
    r"""|b?(?P<escaped_quote>\\{1,7}["'])(?P<escaped>.*?)(?:(?<!\\)(?P=escaped_quote)|$)"""
)
_SCALAR = re.compile(rf"""{_STRING}|[^\s&"']*[^\s&"',;)}}\\]""", re.MULTILINE)
_NUMBER = re.compile(r"[\d.]+")
_HEADER_VALUE = re.compile(r"""[^\r\n"'\\]+""")
_CONTAINER_TOKEN = re.compile(rf"{_STRING}|(?P<number>\d+)|(?P<open>[\[{{(])|(?P<close>[\]}})])", re.MULTILINE)
_PAIR_END = re.compile(rf"{_SPACE}[\])]")


def is_secret_name(name: object, pattern: re.Pattern[str] = SECRET_NAMES) -> bool:
    """Return whether `pattern` matches `name` as written or in snake case, in which "apiKey" is "api_Key"."""
    name = name.decode("latin-1") if isinstance(name, bytes) else name
    if not isinstance(name, str):
        return False
    match_name = _match_cached_name if len(name) <= MAX_CACHED_NAME_LENGTH else _match_name
    return match_name(name, pattern)


def _match_name(name: str, pattern: re.Pattern[str]) -> bool:
    return bool(pattern.search(name) or pattern.search(_WORD_BREAK.sub("_", name)))


_match_cached_name = lru_cache(maxsize=1000)(_match_name)  # The dicts in a list usually have the same keys.


def find_url_passwords(text: str) -> list[Span]:
    return [match.span(1) for match in _URL_PASSWORD.finditer(text)]


def find_labelled_values(text: str, pattern: re.Pattern[str]) -> Iterator[Span]:
    """Yield the span of each value in `text` whose label looks secret, including its quotes or brackets."""
    if not _SEPARATOR.search(text):
        return
    index, is_balanced = 0, True
    while label := _LABEL.search(text, index):
        start = index = label.end()
        if label.lastgroup and not is_secret_name(label[label.lastgroup], pattern):
            # Resume inside the label, whose end may be a label of the last kind.
            index = label.start() + 1
            continue
        if label.lastgroup in ("key", "entry") and text.startswith(("[", "{", "("), start):
            # After one search to the end of `text` has failed, later values extend to the end of their line.
            end = _find_container_end(text, start) if is_balanced else None
            if end is None:
                is_balanced = False
                line_end = text.find("\n", start)
                end = line_end if line_end >= 0 else len(text)
        else:
            end = _find_scalar_end(text, start, label.lastgroup)
        if end > start:
            yield start, end
            index = end


def extract_literals(value: str) -> list[str]:
    """Return the strings and numbers, other than keys, in a span from `find_labelled_values`."""
    if not value.startswith(("[", "{", "(", '"', "'", "\\", 'b"', "b'")):
        return [value]
    tokens = (token for token in _CONTAINER_TOKEN.finditer(value) if not value.startswith(":", token.end()))
    return [literal for token in tokens if (literal := token["plain"] or token["escaped"] or token["number"])]


def _find_scalar_end(text: str, start: int, label_kind: str | None) -> int:
    """Return the end of the value at `start`, or `start` if there is none."""
    if label_kind == "header":
        value = _HEADER_VALUE.match(text, start)
    elif label_kind == "key":
        value = _NUMBER.match(text, start) or _SCALAR.match(text, start)
    else:
        value = _SCALAR.match(text, start)
    if not value or (label_kind == "pair" and not _PAIR_END.match(text, value.end())):
        return start
    return value.end()


def _find_container_end(text: str, start: int) -> int | None:
    """Return the index after the bracket that closes the one at `start`, or None if there is none."""
    depth = 0
    for token in _CONTAINER_TOKEN.finditer(text, start):
        depth += bool(token["open"]) - bool(token["close"])
        if not depth:
            return token.end()
    return None
