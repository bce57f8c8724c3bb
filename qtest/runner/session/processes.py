"""Starts pytest so that nothing it starts can outlive the supervisor, and notes requests to stop."""

import os
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO

from qtest.triage.errors import InputError

# Its input closes when the supervisor ends, however that happens. It then kills its whole group.
_GUARD = ("/bin/sh", "-c", "trap '' HUP INT TERM; read line; kill -s KILL 0")


def require_posix() -> None:
    if os.name != "posix":
        raise InputError("running tests under qtest needs Linux or macOS; plain pytest works here")


@contextmanager
def guarded(
    command: Sequence[str], environment: Mapping[str, str], log: IO[bytes]
) -> Iterator[subprocess.Popen[bytes]]:
    """Runs ``command`` in a process group of its own, which is killed on leaving."""
    with subprocess.Popen(
        _GUARD, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, process_group=0
    ) as guard:
        process = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            process_group=guard.pid,
        )
        try:
            yield process
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(guard.pid, signal.SIGKILL)
            process.kill()  # In case a test has moved it out of the group.
            process.wait()


def send(pid: int | None, number: signal.Signals) -> None:
    if pid:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


class Interrupt:
    """While it is entered, a signal to stop is only noted, so that the run can be closed in good order."""

    def __init__(self) -> None:
        self.signal: str | None = None

    def __enter__(self) -> "Interrupt":
        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # Unless under nohup.
            numbers.append(signal.SIGHUP)
        self._previous = {number: signal.signal(number, self._note) for number in numbers}
        return self

    def _note(self, number: int, _frame: object) -> None:
        self.signal = signal.Signals(number).name

    def __exit__(self, *_exception: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)
