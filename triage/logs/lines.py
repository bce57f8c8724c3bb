"""A line of a log as a person would read it, with access to its neighbours."""

import re
from collections.abc import Iterator
from itertools import takewhile

from msgspec import Struct

from qtest.triage.text import clean, without_controls

MAX_TEXT = 1000
"""Characters of a line that patterns see. Bounding it is what keeps any pattern from running away."""

_KEPT_BEFORE = 8_000
_KEPT_AFTER = 2_000
_LOOK_BACK = 64_000

_PREFIX = re.compile(
    r"""
    (?:[^\t]{1,200}+\t[^\t]{1,200}+\t(?=\ufeff?\d{4}-))?                     # gh run view --log
    \ufeff?
    (?:(?:\[?\d{4}-\d\d-\d\dT[\d:.]+Z\]?(?:\ \d\d[OE]\+?)?                   # Actions, GitLab, Jenkins
        | \[\d\d:\d\d:\d\d\]:(?:\ ▸)?                                        # fastlane
        | \[?\d\d:\d\d:\d\d(?:\.\d+)?\]?
        | [A-Z][a-z]{2}\ [ \d]\d\ \d\d:\d\d:\d\d                             # ts
        | \#\d+\ \d+\.\d+                                                    # BuildKit
        | [\w.-]{3,62}+(?<=[-_]\d)\ +\|                                      # Docker Compose
    )(?:\ |$)){0,3}+
    (?:\[(?:rank|default)\d+\]:){0,2}(?:(?<=:)\ )?                           # torchrun
    (?:\#\#\[error\])?                                                       # Rules find it by text.
    """,
    re.VERBOSE,
)
_PIECE = re.compile(rb"([^\r\n]*+)([\r\n])")


def text_of(raw: bytes) -> str:
    """The text without its timestamp. A long line keeps both ends, since causes tend to come last."""
    text = raw.decode("utf-8", "replace").rstrip()
    if prefix := _PREFIX.match(text):
        text = text[prefix.end() :]
    if len(text) > MAX_TEXT:
        return clean(text, MAX_TEXT)
    return text if text.isprintable() else without_controls(text)


class Line(Struct, gc=False):
    """The text at ``data[start:end]``.

    Carriage returns divide a line into pieces that share its ``number``. Each is read on its own,
    because an error may be overwritten by the progress bar that follows it.
    """

    number: int
    text: str
    data: bytes
    start: int
    end: int

    @property
    def has_words(self) -> bool:
        return any(map(str.isalnum, self.text))

    def following(self) -> Iterator["Line"]:
        """The later lines that are still in memory."""
        number, position = self.number, self.end
        while piece := _PIECE.match(self.data, position):
            position = piece.end()
            if piece.start() > self.end:
                yield Line(number, text_of(piece[1]), self.data, *piece.span(1))
            number += piece[2] == b"\n"

    def preceding(self) -> Iterator["Line"]:
        """The earlier lines that are still in memory, nearest first."""
        data, number, start = self.data, self.number, self.start
        while (end := start - 1) > 0:
            floor = max(0, end - _LOOK_BACK)
            feed = data.rfind(b"\n", floor, end)
            start = max(feed, data.rfind(b"\r", max(feed, floor), end)) + 1
            if not start:  # The beginning of this line is no longer in memory.
                return
            number -= data.startswith(b"\n", end)
            yield Line(number, text_of(data[start:end]), data, start, end)

    def earlier_ending_in(self, text: str) -> Iterator["Line"]:
        """Those of the preceding lines that end so, found without decoding the rest."""
        data, number, start, ending = self.data, self.number, self.start, f"{text}\n".encode()
        while (found := data.rfind(ending, 0, start)) >= 0:
            end = found + len(ending) - 1
            number -= data.count(b"\n", end, start)
            start = data.rfind(b"\n", 0, end) + 1
            yield Line(number, text_of(data[start:end]), data, start, end)

    def detached(self) -> "Line":
        """A copy that holds on to its near neighbours only, fit to be kept for the whole log."""
        before = self.data[max(0, self.start - _KEPT_BEFORE) : self.start]
        after = self.data[self.end : self.end + _KEPT_AFTER]
        return Line(self.number, self.text, before + after, len(before), len(before))

    def around(self, before: int, after: int) -> dict[int, str]:
        """The text of each line nearby, by number and in order, as a terminal would leave it."""
        earlier = takewhile(lambda line: line.number >= self.number - before, self.preceding())
        later = takewhile(lambda line: line.number <= self.number + after, self.following())
        shown: dict[int, str] = {}
        for line in (*reversed(list(earlier)), self, *later):
            shown[line.number] = line.text or shown.get(line.number, "")
        return shown | {self.number: self.text}
