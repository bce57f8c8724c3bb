"""The writing end of a journal: pytest's processes append to the file, and the supervisor follows it."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import FileIO
from pathlib import Path

import msgspec

from qtest.triage.formats import events
from qtest.triage.formats.version import UNREADABLE
from qtest.triage.model.results import Shard
from qtest.triage.readers.journal import decode_event
from qtest.triage.readers.journal.ledger import Ledger

Emit = Callable[[events.Event], None]

_HIGH_DESCRIPTOR = 200
"""Below the 256 that macOS allows by default."""

_encode = msgspec.json.Encoder().encode


def encode(event: events.Event) -> bytes:
    return _encode(event) + b"\n"


def append_to(path: Path) -> Callable[[bytes], None]:
    """Unbuffered and in append mode: a line survives its writer, and writers do not interleave.

    The file stays open for the life of the process, out of reach of tests that fake ``open`` or ``os``.
    """
    file = _open_aside(path)

    def append(line: bytes) -> None:
        nonlocal file
        while line:  # After a short write, the next one raises the reason.
            try:
                line = line[file.write(line) :]
            except OSError as error:
                if error.errno != errno.EBADF:
                    raise OSError(error.errno, error.strerror, str(path)) from error
                file = _open_aside(path)  # A test has closed every descriptor.

    return append


def set_aside(descriptor: int) -> FileIO:
    """A copy with a number so high that it does not pass to a test's own file if the test closes it."""
    import fcntl  # Windows has none, and is refused before it gets here.

    return FileIO(fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, _HIGH_DESCRIPTOR), "wb", closefd=False)


def _open_aside(path: Path) -> FileIO:
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
    try:
        return set_aside(descriptor)
    finally:
        os.close(descriptor)


class Journal:
    """A new journal, and the ledger of all that has been read back from it."""

    def __init__(self, path: Path, shard: Shard | None = None) -> None:
        self.path = path
        self.ledger = Ledger(shard)
        self._partial = b""
        path.touch(exist_ok=False)
        self._open()
        self.write(events.Opened(events.SCHEMA, shard))

    def _open(self) -> None:
        self._append = append_to(self.path)
        self._reader = self.path.open("rb", buffering=0)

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
        """Put the file back if a test removed it, and drop the half line of a writer that was killed.

        No other writer may be left.
        """
        if not (self.path.exists() and os.path.samestat(self.path.stat(), os.fstat(self._reader.fileno()))):
            with self._reader as removed:
                position = removed.tell()
                removed.seek(0)
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self.path.write_bytes(removed.readall())
            self._open()
            self._reader.seek(position)
        if self._partial:
            os.truncate(self.path, self._reader.seek(-len(self._partial), os.SEEK_CUR))
            self._partial = b""
