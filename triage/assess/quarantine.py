"""``quarantine.toml``: reviewed, expiring permission for one test to fail in one way."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from itertools import chain
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from qtest.triage.config import find_file, matches, parse_toml
from qtest.triage.formats.version import refuse_newer
from qtest.triage.incidents.signature import Signature, signature
from qtest.triage.incidents.tally import Tally
from qtest.triage.model.results import Error

FILE_NAME = "quarantine.toml"
FORMAT = 1

Text = Annotated[str, Meta(pattern=r"\S")]


class Entry(Struct, frozen=True, forbid_unknown_fields=True):
    test: Text
    config: Text
    """A config's name, or a glob pattern."""
    signature: Text
    """The first line of the error. Its numbers must agree, unless ``<n>`` stands in their place."""
    reason: Text
    expires: date
    """The last day on which the entry holds."""

    def applies_to(self, config: str) -> bool:
        return matches(config, self.config)

    @property
    def error(self) -> Signature:
        return signature(Error(self.signature))

    def covers(self, error: Signature) -> bool:
        """Whether the error has the entry's shape."""
        return bool(error.text) and self.error.text == error.text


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


def covering(entries: Iterable[Entry], config: str, test: str, errors: Iterable[Signature]) -> list[Entry]:
    """The entries for a failure's errors, or none unless each of its errors has one."""
    own = [entry for entry in entries if entry.test == test and entry.applies_to(config)]
    per_error = [[entry for entry in own if entry.covers(error)] for error in errors] if own else []
    return list(dict.fromkeys(chain(*per_error))) if all(per_error) else []


def stale(
    entries: Iterable[Entry], configs: Sequence[Tally], today: date, *, whole_run: bool
) -> Iterator[str]:
    """A sentence for each entry that has expired or, if this is the whole run, matches no test."""
    for entry in entries:
        matching = [config for config in configs if entry.applies_to(config.config)]
        logs_only = any(not config.has_roster for config in matching)
        if entry.expires < today:
            yield f"The quarantine of {entry.test} expired on {entry.expires}."
        elif (
            whole_run and not logs_only and not any(_accounts_for(config, entry.test) for config in matching)
        ):
            yield f"The quarantine entry for {entry.test} ({entry.config}) matches no test of this run."


def _accounts_for(config: Tally, test: str) -> bool:
    return test in config.results or config.left_out([test]) == {test}
