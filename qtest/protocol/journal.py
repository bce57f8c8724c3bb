"""The writing end of a journal: pytest's processes append to the file, and the supervisor follows it."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from qtest.triage.formats import events
from qtest.triage.formats.version import UNREADABLE
from qtest.triage.model.results import Shard
from qtest.triage.readers.journal import decode_event
from qtest.triage.readers.journal.ledger import Ledger

Emit = Callable[[events.Event], None]

_encode = msgspec.json.Encoder().encode


def encode(event: events.Event) -> bytes:
    return _encode(event) + b"\n"


def append_to(path: Path) -> Callable[[bytes], None]:
    """Unbuffered and in append mode: a line survives its writer, and writers do not interleave.

    The file stays open for the life of the process, out of reach of tests that fake ``open`` or ``os``.
    """
    write = path.open("ab", buffering=0).write

    def append(line: bytes) -> None:
        while line := line[write(line) :]:
            pass  # After a short write, the next one raises the reason.

    return append


class Journal:
    """A new journal, and the ledger of all that has been read back from it."""

    def __init__(self, path: Path, shard: Shard | None = None) -> None:
        self.path = path
        self.ledger = Ledger(shard)
        path.touch(exist_ok=False)
        self._append = append_to(path)
        self._reader = path.open("rb", buffering=0)
        self._partial = b""
        self.write(events.Opened(events.SCHEMA, shard))

    def write(self, event: events.Event) -> None:
        self._append(encode(event))

    def follow(self) -> Iterator[events.Event]:
        """The events since the last call, each one after the ledger has taken it in."""
        *lines, self._partial = (self._partial + self._reader.readall()).split(b"\n")
        for line in lines:
            with suppress(*UNREADABLE):  # A damaged line is a gap to whoever reads the file.
                event = decode_event(line)
                self.ledger.apply(event)
                yield event

    def record(self, event: events.Event) -> None:
        """Write between sessions, when nobody else is following."""
        self.write(event)
        for _ in self.follow():
            pass

    def mend(self) -> None:
        """Remove the half line of a writer that was killed. No other writer may be left."""
        if self._partial:
            os.truncate(self.path, self._reader.seek(-len(self._partial), os.SEEK_CUR))
            self._partial = b""
