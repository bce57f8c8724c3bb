"""Takes stretches of plainly passed or skipped cases out of a report, without a Python call for each.

A producer spells all such cases alike, so one sample gives a pattern for them all. The pattern is
strict, and whatever it leaves goes through expat, which alone decides what the file means.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import compress, count, islice
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError, XMLParser, fromstring

from qtest.triage.readers.junit.cases import Child, seconds

_ESCAPED = r"(?:[^<&\]\x80-\xff]++|&(?:lt|gt|amp|quot|apos);|\](?!\]>))*+"
_CDATA = r"<!\[CDATA\[(?:[^\]\x80-\xff]++|\](?!\]>))*+\]\]>"
_OUTPUT = "|".join(f"<{tag}(?: ?/>|>(?:{_CDATA})?{_ESCAPED}</{tag}>)" for tag in ("system-out", "system-err"))
_SKIP = r'<skipped(?:\s+\w+="[^"<]*+")*+\s*(?:/>|>[^<]*+</skipped>)'
_BODY = rf"(?:(?P<skip>{_SKIP})\s*+)?(?:(?:{_OUTPUT})\s*+)*+"
_END = rf" ?(?:/>|>\s*+(?:</testcase>|{_BODY}</testcase>))\s*+"
_SAMPLE = re.compile(r'<testcase((?: [a-zA-Z]\w*="[^"<]*")+) ?(?:/>|>\s*<(?:/testcase|system-|skipped))')
_ATTRIBUTE = re.compile(r' (\w+)="')
_UNREAD_VALUE = r'[^"<&\x80-\xff]*+'
_VALUES = {
    "classname": '(?P<classname>[^"]*+)',
    "name": '(?P<name>[^"]++)',
    "file": '(?P<file>[^"]*+)',
    "time": r"(?P<time>[\d.,eE-]*+)",
    "status": "(?:run|passed)",
    "result": "completed",
}


class Stretch(NamedTuple):
    """Cases in a row, as one list per attribute."""

    classnames: Sequence[str]
    names: Sequence[str]
    files: Sequence[str]
    durations: Sequence[float]
    skips: Sequence[Child | None]


@lru_cache(maxsize=16)
def _pattern(names: tuple[str, ...]) -> re.Pattern[str] | None:
    if "name" not in names or len(set(names)) < len(names):
        return None
    attributes = "".join(f' {name}="{_VALUES.get(name, _UNREAD_VALUE)}"' for name in names)
    return re.compile(f"<testcase{attributes}{_END}", re.ASCII)


def split(data: bytes, encoding: str | None, between_cases: Callable[[], bool]) -> Iterator[bytes | Stretch]:
    """The bytes in order, as stretches and all else.

    ``between_cases`` says whether a case that comes next is one, and not part of a comment or of some output.
    """
    chunk = data.decode("latin-1")
    sample = _SAMPLE.search(chunk)
    pattern = sample and _pattern(tuple(_ATTRIBUTE.findall(sample[1])))
    if not pattern:
        yield data
        return
    parts, width = pattern.split(chunk), pattern.groups + 1
    between = parts[::width]
    try:
        whole = _stretch({name: parts[group::width] for name, group in pattern.groupindex.items()}, encoding)
    except (ParseError, ValueError):
        yield data
        return
    start, size = 0, len(whole.names)
    for end in (*compress(range(size), between), size):
        if end > start:
            if not between_cases():
                yield data[next(islice(pattern.finditer(chunk), start, None)).start() :]
                return
            yield Stretch._make([column[start:end] for column in whole])
        yield between[end].encode("latin-1")
        start = end


def _stretch(groups: dict[str, list[str]], encoding: str | None) -> Stretch:
    absent = [""] * len(groups["name"])
    names, classnames = _decoded(groups["name"], encoding), groups.get("classname", absent)
    return Stretch(
        classnames=names if classnames == groups["name"] else _decoded(classnames, encoding),
        names=names,
        files=_decoded(groups["file"], encoding) if "file" in groups else absent,
        durations=list(map(seconds, groups.get("time", absent))),
        skips=_children(groups["skip"], encoding),
    )


def _parsed(xml: str, encoding: str | None) -> Element:
    return fromstring(xml.encode("latin-1"), XMLParser(encoding=encoding))


def _decoded(values: list[str], encoding: str | None) -> list[str]:
    """What expat would make of each attribute. It reads them all as one, with tabs between them."""
    joined = "".join(values)
    if joined.isascii() and not any(character in joined for character in "<&\t\n\r"):
        return values
    decoded = _parsed(f'<all values="{"&#9;".join(values)}"/>', encoding).attrib["values"].split("\t")
    if len(decoded) != len(values):
        raise ValueError("a value holds a tab of its own")
    return decoded


def _children(elements: list[str], encoding: str | None) -> list[Child | None]:
    children: list[Child | None] = [None] * len(elements)
    parsed = _parsed(f"<all>{''.join(filter(None, elements))}</all>", encoding)
    for position, element in zip(compress(count(), elements), parsed, strict=True):
        children[position] = Child(element.tag, element.attrib, element.text or "")
    return children
