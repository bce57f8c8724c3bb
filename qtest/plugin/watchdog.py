"""Makes a process leave its stack and its last output behind when it crashes or is stopped for hanging.

The supervisor keeps the time for local processes and ends them with SIGABRT, which ``faulthandler``
answers without the GIL. A timer thread in the process would be visible to tests, and unsafe across ``fork``.
"""

import faulthandler
import os
import socket
from contextlib import suppress
from typing import Any

import pytest

from qtest.protocol.instructions import Instructions
from qtest.protocol.journal import Emit
from qtest.triage.formats import events

_REMOTE_MARGIN = 1.0
"""Lets the supervisor's clock run out first, so that it knows the death for a timeout."""
_SIGNAL_MARGIN = 2.0
"""Lets pytest-timeout's signal come first, which keeps the process alive."""


class Watchdog:
    def __init__(self, instructions: Instructions, process: str) -> None:
        self._instructions = instructions
        self._process = process
        self._output_shared = False
        self._limit = instructions.timeout
        try:
            self._stack = os.open(instructions.stack_file(process), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        except FileNotFoundError:  # On another host. Its standard error reaches the log.
            self._stack = os.dup(2)
        self._enable()
        # A child that crashes, perhaps on purpose, must not write into its parent's file.
        os.register_at_fork(after_in_child=faulthandler.disable)

    def _enable(self) -> None:
        """Called again and again, because pytest, conftests and tests all redirect ``faulthandler``."""
        faulthandler.enable(self._stack)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        self._enable()

    def pytest_collectstart(self) -> None:
        self._enable()

    @pytest.hookimpl(trylast=True)
    def pytest_unconfigure(self) -> None:
        self._enable()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._enable()
        if not self._output_shared and item.config.getoption("capture", None) == "fd":
            self._share_output()

    def _share_output(self) -> None:
        """pytest captures into nameless files. With a hold on them, the supervisor can read them later."""
        self._output_shared = True
        # Tests may ban sockets.
        with suppress(Exception), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
            link.setblocking(False)
            link.connect(self._instructions.output_socket)
            socket.send_fds(link, [self._process.encode()], [1, 2])

    def keep_time(self, event: events.Event) -> None:
        """For a remote process, which the supervisor's signals cannot reach."""
        if isinstance(event, events.Started | events.Limited):
            self._limit = event.seconds if isinstance(event, events.Limited) else self._instructions.timeout
        if self._limit and isinstance(event, events.Started | events.Limited | events.Entered):
            faulthandler.dump_traceback_later(self._limit + _REMOTE_MARGIN, file=self._stack, exit=True)
        else:
            faulthandler.cancel_dump_traceback_later()


class OwnTimeouts:
    """Backs up pytest-timeout, whose signal cannot stop native code and whose thread just exits."""

    def __init__(self, emit: Emit, process: str, timeout: float) -> None:
        self._emit = emit
        self._process = process
        self._timeout = timeout

    @pytest.hookimpl(optionalhook=True)
    def pytest_timeout_set_timer(self, item: pytest.Item, settings: Any) -> bool | None:
        """A mark replaces the run's timeout, and a setting for the whole project can only shorten it."""
        if not self._timeout:
            return None
        by_signal = settings.method == "signal"
        seconds = settings.timeout + (_SIGNAL_MARGIN if by_signal else 0.0)
        if seconds < self._timeout or item.get_closest_marker("timeout"):
            self._emit(events.Limited(self._process, seconds))
        return None if by_signal else True
