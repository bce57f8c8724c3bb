"""Takes stretches of plainly passed cases out of a report without a Python call for each.

A producer spells all its passed cases alike, so one sample gives a pattern for them all. The
pattern is strict, and whatever it leaves goes through expat, which alone decides what the file means.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import compress
from typing import NamedTuple

from qtest.triage.text import clean_id

_OUTPUT = r"<system-(?:out|err)(?: ?/>|>[^<&\]\x80-\xff]*</system-(?:out|err)>)"
_END = rf" ?(?:/>|>\s*(?:{_OUTPUT}\s*)*</testcase>)\s*+"
_SAMPLE = re.compile(rf'<testcase((?: [a-zA-Z]\w*="[^"<]*")+){_END}', re.ASCII)
_ATTRIBUTE = re.compile(r' (\w+)="')
_TEXT = r'[^"<&\t\n\r\x80-\xff]'  # Nothing that XML would decode, unescape or fold.
_VALUES = {
    "classname": rf"(?P<classname>{_TEXT}++)",
    "name": rf"(?P<name>{_TEXT}++)",
    "time": rf"(?P<time>{_TEXT}*+)",
    "file": rf"(?P<file>{_TEXT}*+)",
    "status": "(?:run|passed)",
    "result": "completed",
}


class Stretch(NamedTuple):
    """Passed cases in a row, as one list per attribute. An attribute that they lack is empty."""

    xml: Sequence[str]
    classname: Sequence[str]
    name: Sequence[str]
    time: Sequence[str] = ()
    file: Sequence[str] = ()


@lru_cache(maxsize=16)
def _pattern(names: tuple[str, ...]) -> re.Pattern[str] | None:
    if not {"classname", "name"} <= set(names) or len(set(names)) < len(names):
        return None
    # A case that is named like its class has an id of another form.
    first, second = sorted(("classname", "name"), key=names.index)
    values = _VALUES | {second: f'(?!(?P={first})"){_VALUES[second]}'}
    attributes = "".join(f' {name}="{values.get(name, _TEXT + "*+")}"' for name in names)
    return re.compile(f"(?P<xml><testcase{attributes}{_END})", re.ASCII)


def split(data: bytes) -> Iterator[bytes | Stretch]:
    """The bytes in order, as stretches and all else. Stretches are ASCII, whatever the file declares."""
    chunk = data.decode("latin-1")
    sample = _SAMPLE.search(chunk)
    pattern = sample and _pattern(tuple(_ATTRIBUTE.findall(sample[1])))
    if not pattern:
        yield data
        return
    parts, width = pattern.split(chunk), pattern.groups + 1
    between = parts[::width]
    columns = [
        parts[pattern.groupindex[name] :: width] if name in pattern.groupindex else []
        for name in Stretch._fields
    ]
    ids = "\n".join((*set(columns[1]), *columns[2]))
    if clean_id(ids) != ids:  # Secrets are masked case by case.
        yield data
        return
    start = 0
    for end in (*compress(range(len(between) - 1), between), len(between) - 1):
        if end > start:
            yield Stretch(*[column[start:end] for column in columns])
        yield between[end].encode("latin-1")
        start = end
