"""Takes out of an error's line what differs from one occurrence to the next, and finds its numbers."""

import re
from functools import lru_cache

from qtest.triage.text import clean

BLANK = "<n>"
"""Stands where a number was taken out."""
LINE_LIMIT = 400
_MEASURED_LIMIT = 8000

_NUMBER = r"[-+]?(?:\d+(?:[.,]\d+)*\.?|\.\d+)(?:[eE][-+]?\d+)?"
_TIME_UNIT = r"\s?(?:[nuµm]?s|secs?|seconds?|min|minutes?)\b|[mh]\b"
_OTHER_UNIT = r"\s?(?:[KMGT]i?B|kB|bytes?|dB)\b|[fL]\b"
_PATH_PART = r"""[^\s'"`:,;()\[\]<>\\/]+"""
_TEMPORARY = r"(?:(?:/private)?/(?:var/)?tmp|(?:/private)?/var/folders|/dev/shm|/run/user|/_?[Tt]emp)"

_UNDER_TEMPORARY = rf"(?:[A-Za-z]:)?(?:/{_PATH_PART})*?{_TEMPORARY}"
_CHECKOUTS = r"(?:/(?:home|Users|opt|usr|var|builds?|work\w*|root|__w|mnt|srv)|[A-Z]:)"
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
# These numbers name the error instead of measuring it: an errno, a status, a version.
_NAMING_NUMBER = (
    r"(?i:\b(?:errno|code|status|signal|http(?:/[\d.]+| error)?|winerror))[ :=]{0,2}-?\d+\b(?![.,]\d)"
    r"|(?<=[=v@ ])\d+\.\d+\.\d+\b"
)

# Text without which the pattern cannot match, the pattern, and its replacement. They apply in order.
_VOLATILE = [
    ("-", r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?:Z|[-+]\d\d:?\d\d)?)?", "<time>"),
    (":", rf"\b(?:[A-Z][a-z]{{2}},? )?(?:\d\d? )?{_MONTH} +\d+,? \d\d:\d\d:\d\d", "<time>"),
    ("-", r"\b[\da-fA-F]{8}(?:-[\da-fA-F]{4}){3}-[\da-fA-F]{12}\b", "<n>"),
    ("0x", r"\b0x(?![cC]0000[\da-fA-F]{3}\b)[\da-fA-F]+\b", "<address>"),
    ("@", r"(?<=\w@)[\da-f]{5,8}\b", "<address>"),
    ("", r"(?<![\da-zA-Z])(?=[a-f]*\d)(?=\d*[a-f])(?!\d+e[-+]?\d+\b)[\da-f]{7,}(?![\da-zA-Z])", "<n>"),
    ("\\", r"\\+", "/"),
    (
        "/",
        rf"(?<![\w.]){_UNDER_TEMPORARY}/(?:{_PATH_PART}/)+(?=(?!tmp){_PATH_PART}\.[a-z]{{1,5}}\b)",
        "<tmp>/",
    ),
    ("/", rf"(?<![\w.>]){_UNDER_TEMPORARY}(?:/{_PATH_PART})+", "<tmp>"),
    ("tmp", r"\btmp(?=[a-z_]*\d)[a-z\d_]{8}\b", "<tmp>"),
    ("/", rf"(?<![\w.:/>]){_CHECKOUTS}/(?:{_PATH_PART}/)*", "<path>/"),
    (".", r"\b\d{1,3}(?:\.\d{1,3}){3}\b", "<host>"),
    ("", r"\b(gw|worker_?|[Tt]hread_?|pid_?|rank_?)\d+", r"\1<n>"),
]
_ANY_NUMBER = re.compile(
    r"(?<![^\Wv])"  # Only to spare a try at each letter of a word.
    rf"(?:(?P<name>{_NAMING_NUMBER})"
    rf"|(?<![\w.])(?P<digits>{_NUMBER})(?:(?P<time>{_TIME_UNIT})|(?P<unit>{_OTHER_UNIT}))?(?!\w))"
)
_SERIES = re.compile(r"<n>(?:[,:\s]+(?:<n>|\.\.\.))+")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d*)?")

# Numbers that say where or when something happened, and measure nothing.
_INCIDENTAL = re.compile(
    r"""
      (?i:(?<![a-z])(?:port|[pt]id|process|thread|fd|seed|line(?:no)?|col(?:umn)?))[\s=:\#'"(\[-]{1,3}\d++(?!\.\d)
        (?::\s+\d+\s(?=[A-Z]))?                          # A shell gives the pid after its line.
    | (?:<host>|localhost|::1?)\]?(?::|['"],\s?)\d+
    | (?:\w\.(?!bias|m(?:ax|in|ean)\b)(?:[a-z]{1,5}|internal)|>|://[\w-]+)  # A host or a file,
        :\d++(?!\.\d)(?::\d+)?                                            # with its port or line.
    | \.(?:cs|fs|vb|tsx?|c|cc|cpp|cu|h|hpp)\(\d+(?:,\d+)?\)
    | \b\d\d?:\d\d:\d\d(?:[.,]\d+)?(?:\s+\d+\s(?=\S+:\d+\]))?  # A clock, and glog's thread after it.
    | (?<![\d.])(?:(?:1[5-9]|20)\d{8}(?:\.\d+)?|\d{12,15})(?![\d.]*\d)  # An epoch time, or a decimal address.
    | ^\[\s*\d+/\d+\] | ==\d+==
    """,
    re.VERBOSE,
)
_ABOUT_NETWORK = re.compile(r"connection|connect(?:ing)?\b|refused|\bbind|listen|socket|address")
_CODE = re.compile(r"""(?<!at )\b0x[\da-fA-F]{1,8}\b|(?<=['"])(?=\d*[a-f])[\da-f]{7,}(?=['"])""")
_PORT = re.compile(r"(?<![\d.])\d{4,5}(?!\.?\d| ?bytes)")

# Each line of an error is asked for its shape and for its numbers in turn.
_cleaned = lru_cache(maxsize=64)(clean)


@lru_cache(maxsize=64)
def _without_volatile_text(line: str) -> str:
    for needed, pattern, replacement in _VOLATILE:
        if needed in line:
            line = re.sub(pattern, replacement, line)
    return line


def _without_numbers(text: str) -> str:
    return _ANY_NUMBER.sub(lambda found: found["name"] or BLANK, text)


@lru_cache(maxsize=4096)
def normalise(line: str) -> str:
    """One line without addresses, temporary paths, times, ports and any measured number."""
    line = _SERIES.sub(BLANK, _without_numbers(_without_volatile_text(_cleaned(line)[: 4 * LINE_LIMIT])))
    return " ".join(line.split())[:LINE_LIMIT]


@lru_cache(maxsize=4096)
def with_measurements(line: str) -> str:
    """The whole line in the same way, with the measured numbers left in."""
    line = _without_volatile_text(_cleaned(line)[:_MEASURED_LIMIT])
    line = _INCIDENTAL.sub(lambda found: _without_numbers(found[0]), line)
    if _ABOUT_NETWORK.search(line.lower()):
        line = _PORT.sub(BLANK, line)
    return " ".join(_ANY_NUMBER.sub(lambda found: BLANK if found["time"] else found[0], line).split())


@lru_cache(maxsize=4096)
def wording(line: str) -> str:
    """The whole line as ``normalise`` gives its beginning."""
    return _SERIES.sub(BLANK, _without_numbers(with_measurements(line)))


def asserted_codes(line: str) -> list[str]:
    """Bit patterns and checksums, which elsewhere are addresses and ids, but in an assertion are results."""
    return _CODE.findall(_cleaned(line)) if "assert" in line[:30].lower() else []


@lru_cache(maxsize=4096)
def measurements(line: str) -> tuple[str, ...]:
    """The line's measured numbers as they are printed, each with its unit."""
    values = []
    for found in _ANY_NUMBER.finditer(with_measurements(line)):
        if digits := (found["digits"] or "").removesuffix("."):
            parts = [digits.replace(",", "")] if _THOUSANDS.fullmatch(digits) else digits.split(",")
            unit = (found["unit"] or "").strip().rstrip("fL")
            values += [f"{part} {unit}".rstrip() for part in parts]
    return tuple(values)
