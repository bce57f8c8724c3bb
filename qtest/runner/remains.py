"""Reads what a dead process left behind, and says what it died of."""

import os
import re
import signal
import socket
from contextlib import suppress

from qtest.protocol.instructions import Instructions
from qtest.triage.model.results import Error

MAX_BYTES = 32_000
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


class Remains:
    """The stacks and captured output of one session's processes."""

    def __init__(self, instructions: Instructions) -> None:
        self._instructions = instructions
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

    def timeout(self, process: str, limit: float, where: str) -> Error:
        stack = _TIMEOUT_HEADER.sub("", self._stack(process)).strip()
        return Error(f"Timeout: still running after {limit:g} s", stack, where)

    def _stack(self, process: str) -> str:
        try:
            dump = self._instructions.stack_file(process).read_text("utf-8", "replace")
        except FileNotFoundError:
            return ""
        return _EMPTY_THREAD.sub("", _MACHINERY.sub("", dump)).strip()[-MAX_BYTES:]

    def output(self, process: str) -> str:
        """What the phase that was under way had printed. An abort from C++ gives its reason there."""
        self.receive()
        files = self._captures.pop(process, [])
        tails = [os.pread(file, MAX_BYTES, max(os.fstat(file).st_size - MAX_BYTES, 0)) for file in files]
        for file in files:
            os.close(file)
        return b"".join(tails).decode("utf-8", "replace")

    def close(self) -> None:
        self._inbox.close()
        with suppress(FileNotFoundError):
            os.unlink(self._instructions.output_socket)
        for files in self._captures.values():
            for file in files:
                os.close(file)
