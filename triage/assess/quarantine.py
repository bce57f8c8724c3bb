"""``quarantine.toml``: reviewed, expiring permission for one test to fail in one way."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from qtest.triage.config import find_file, parse_toml
from qtest.triage.formats.version import refuse_newer
from qtest.triage.incidents.signature import Signature, normalise
from qtest.triage.incidents.tally import Tally

FILE_NAME = "quarantine.toml"
FORMAT = 1

Text = Annotated[str, Meta(pattern=r"\S")]


class Entry(Struct, frozen=True, forbid_unknown_fields=True):
    test: Text
    config: Text
    """A config's name, or a glob pattern."""
    signature: Text
    """The first line of the error. Its volatile parts need not be taken out by hand."""
    reason: Text
    expires: date
    """The last day on which the entry holds."""

    def applies_to(self, config: str) -> bool:
        return config == self.config or fnmatchcase(config, self.config)

    def covers(self, signature: Signature) -> bool:
        return normalise(self.signature) == signature.text


class _File(Struct, frozen=True, forbid_unknown_fields=True):
    format: int = FORMAT
    entry: tuple[Entry, ...] = ()


def parse_quarantine(content: bytes, source: str) -> tuple[Entry, ...]:
    file = parse_toml(content, _File, source)
    refuse_newer(source, "format", file.format, FORMAT)
    return file.entry


def load_quarantine() -> tuple[Entry, ...]:
    """The entries of the project's file, if it has one."""
    path = find_file(FILE_NAME, Path.cwd())
    return parse_quarantine(path.read_bytes(), str(path)) if path else ()


def excuse(
    entries: Iterable[Entry], config: str, test: str, signatures: Iterable[Signature], today: date
) -> str:
    """Why the failure is quarantined, or nothing unless live entries cover every one of its errors."""
    live = [
        entry
        for entry in entries
        if entry.test == test and entry.applies_to(config) and entry.expires >= today
    ]
    covering = [next((entry for entry in live if entry.covers(each)), None) for each in signatures]
    if None in covering or not covering or not covering[0]:
        return ""
    return f"quarantined until {covering[0].expires}: {covering[0].reason}"


def stale(
    entries: Iterable[Entry], configs: Sequence[Tally], today: date, *, whole_run: bool
) -> Iterator[str]:
    """A sentence for each entry that has expired or, if this is the whole run, matches no test."""
    for entry in entries:
        matching = [config for config in configs if entry.applies_to(config.config)]
        logs_only = any(not config.has_roster for config in matching)
        if entry.expires < today:
            yield f"The quarantine of {entry.test} expired on {entry.expires}."
        elif whole_run and not logs_only and not any(entry.test in config.results for config in matching):
            yield f"The quarantine entry for {entry.test} ({entry.config}) matches no test of this run."
