"""Puts untrusted text into GitHub's Markdown so that it stays text.

Backslashes are not enough: GitHub finds mentions, issue numbers and emoji after it has parsed the Markdown.
It leaves code alone, so everything but plain words goes into code spans and fenced blocks.
"""

import re
from itertools import groupby
from urllib.parse import quote

from qtest.triage.render.phrases import web_address
from qtest.triage.text import clean

_BACKTICKS = re.compile(r"`+")
# GitHub's parser does not see delimiters beyond a certain length, so longer runs are shortened.
_LONG_BACKTICKS = re.compile(r"`{9,}")
_PLAIN_WORD = re.compile(r"\(?[A-Za-z0-9]+(?:['-][A-Za-z]+|(?<=\d)[.,-]\d+)*%?\)?[.,;:]?", re.ASCII)
_LIST_MARKER = re.compile(r"^(\d+)([.)])(?= |$)")


def code(text: str, limit: int = 240) -> str:
    """A code span on one line."""
    return _span(" ".join(clean(text, limit).split()))


def prose(text: str, limit: int = 500) -> str:
    """A sentence on one line, in which all but plain words and numbers is set as code."""
    runs = groupby(clean(text, limit).split(), key=lambda word: bool(_PLAIN_WORD.fullmatch(word)))
    sentence = " ".join(" ".join(words) if plain else _span(" ".join(words)) for plain, words in runs)
    return _LIST_MARKER.sub(r"\1\\\2", sentence)


def block(text: str, language: str = "text", limit: int = 4000) -> str:
    """A fenced block. It must start a line, outside any list or quotation."""
    text, fence = _delimit(clean(text, limit), shortest=3)
    return f"{fence}{language}\n{text}\n{fence}"


def link(label: str, url: str) -> str:
    """``label`` is Markdown already. It stands alone if the URL is not fit to be a link."""
    address = quote(web_address(url), safe="/:?#&=%+,;~")
    return f"[{label}]({address})" if address else label


def _span(text: str) -> str:
    text, ticks = _delimit(text or " ", shortest=1)
    padding = " " if "`" in text else ""
    return f"{ticks}{padding}{text}{padding}{ticks}"


def _delimit(text: str, shortest: int) -> tuple[str, str]:
    """The text, and a run of backticks that is longer than any within it."""
    text = _LONG_BACKTICKS.sub("````…````", text)
    longest = max(map(len, _BACKTICKS.findall(text)), default=0)
    return text, "`" * max(shortest, longest + 1)
