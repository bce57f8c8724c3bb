"""Reads what a dead process left behind, and says what it died of."""

import os
import re
import signal
import socket
from contextlib import suppress

from qtest.protocol.instructions import Instructions
from qtest.runner.session.log import Log
from qtest.triage.model.results import Error
from qtest.triage.text import clean

MAX_LENGTH = 32_000
_READ_BYTES = 8 * MAX_LENGTH
"""More than is kept, so that a secret which the first cut halves is left out by the second."""
_MACHINERY = re.compile(
    r'^(  File "(<string>|<frozen .*|.*/(_?pytest|pluggy|xdist|execnet|qtest/plugin)/.*)", line '
    r"|Extension modules:).*\n?",
    re.M,
)
_TIMEOUT_HEADER = re.compile(r"\AFatal Python error: Aborted\n")
_EMPTY_THREAD = re.compile(r"^Thread 0x.*:\n(?!  )", re.M)


def describe_exit(status: int | None) -> str:
    if status is None:
        return "the connection to the remote worker was lost"
    if status >= 0:
        return f"the process exited with status {status}"
    try:
        name = signal.Signals(-status).name
    except ValueError:
        name = f"signal {-status}"
    hint = "it may have run out of memory" if name == "SIGKILL" else signal.strsignal(-status)
    return f"the process died of {name} ({hint})"


class Postmortem:
    """The stacks and captured output of one session's processes."""

    def __init__(self, instructions: Instructions, log: Log) -> None:
        self._instructions = instructions
        self._log = log
        self._captures: dict[str, list[int]] = {}
        self._inbox = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._inbox.setblocking(False)
        with suppress(OSError):  # Socket paths have a short limit. Without it, only the output is lost.
            self._inbox.bind(instructions.output_socket)

    def receive(self) -> None:
        """Take hold of the capture files that processes have offered."""
        with suppress(BlockingIOError):
            while True:
                process, files, _, _ = socket.recv_fds(self._inbox, 1024, 2)
                self._captures[process.decode()] = files

    def crash(self, process: str, status: int | None, where: str) -> Error:
        return Error(f"Crashed: {describe_exit(status)}", self._stack(process), where)

    def failure_to_start(self, process: str, status: int | None) -> Error:
        """Before our plugin is loaded, only the output can say why."""
        self._log.follow()
        if status is None or status < 0 or not (words := self._log.last_words):
            return self.crash(process, status, "start-up")
        return Error(f"Crashed: {describe_exit(status)}: {words.splitlines()[-1]}", words, "start-up")

    def timeout(self, process: str, limit: float, where: str) -> Error:
        stack = _TIMEOUT_HEADER.sub("", self._stack(process)).strip()
        return Error(f"Timeout: still running after {limit:g} s", stack, where)

    def _stack(self, process: str) -> str:
        try:
            dump = self._instructions.stack_file(process).read_text("utf-8", "replace")
        except FileNotFoundError:
            return ""
        return clean(_EMPTY_THREAD.sub("", _MACHINERY.sub("", dump)).strip(), MAX_LENGTH)

    def output(self, process: str) -> str:
        """What the phase that was under way had printed. An abort from C++ gives its reason there."""
        self.receive()
        files = self._captures.pop(process, [])
        tails = [os.pread(file, _READ_BYTES, max(os.fstat(file).st_size - _READ_BYTES, 0)) for file in files]
        for file in files:
            os.close(file)
        return "".join(clean(tail.decode("utf-8", "replace"))[-MAX_LENGTH:] for tail in tails)

    def close(self) -> None:
        self._inbox.close()
        for files in self._captures.values():
            for file in files:
                os.close(file)
