"""The plugin that ``qtest run`` loads with ``-p``. It sets up the parts that each process needs."""

import os
from collections.abc import Callable, Generator
from dataclasses import dataclass
from os import getpid
from pathlib import Path

import msgspec
import pytest

from qtest.plugin import options
from qtest.plugin.census import Census, CollectionJournal
from qtest.plugin.conclusion import Conclusion, stopped
from qtest.plugin.coverage import SavedCoverage, continue_measuring, is_measuring
from qtest.plugin.journal import TestJournal
from qtest.plugin.leaks import Leaks
from qtest.plugin.ordering import Ordering
from qtest.plugin.pytest_internals import worker_input
from qtest.plugin.secrets import Secrets
from qtest.plugin.sections import Sections
from qtest.plugin.seeds import HypothesisSeed, choose_seeds, seeds_in_use
from qtest.plugin.watchdog import OwnTimeouts, Watchdog
from qtest.plugin.workers import Workers, choose_workers
from qtest.protocol.instructions import VARIABLE, Assignment, Instructions
from qtest.protocol.journal import append_to, encode, set_aside
from qtest.triage.formats import events

_LOG = set_aside(2)
"""Taken before pytest begins to capture."""


@dataclass
class _Process:
    """This process's part in the run."""

    instructions: Instructions
    name: str
    is_first: bool
    append: Callable[[bytes], None]
    is_remote: bool = False

    def __post_init__(self) -> None:
        self._pid = getpid()
        self.watchdog = Watchdog(self.instructions, self.name)
        self.secrets = Secrets(None if self.is_remote else _LOG)
        self.conclusion = Conclusion(self.emit, self.name)

    def emit(self, event: events.Event) -> None:
        if getpid() == self._pid:  # The child of a fork does not speak for its parent.
            self.append(encode(event))
            if self.is_remote:
                self.watchdog.keep_time(event)

    def join(self, config: pytest.Config) -> None:
        config.stash[_PROCESS] = self
        config.pluginmanager.register(self.watchdog)
        config.pluginmanager.register(self.conclusion)


_PROCESS = pytest.StashKey[_Process]()


def _appender(instructions: Instructions) -> Callable[[bytes], None]:
    append = append_to(Path(instructions.journal))

    def append_or_exit(line: bytes) -> None:
        try:
            append(line)
        except OSError:
            os._exit(os.EX_IOERR)  # Going on would run tests whose results are lost.

    return append_or_exit


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None]:
    """The earliest hook. Only the main process finds the variable: workers and tests never see it."""
    path = os.environ.pop(VARIABLE, None)
    if path is None:
        return (yield)
    instructions = msgspec.json.decode(Path(path).read_bytes(), type=Instructions)
    process = _Process(instructions, instructions.session, True, _appender(instructions))
    process.join(early_config)
    if flag := options.other_use(early_config.known_args_namespace):
        process.emit(events.Declined(flag))
        raise pytest.UsageError(f"{flag} is for plain pytest")
    continue_measuring(early_config.known_args_namespace, instructions.selection)
    try:
        return (yield)
    except pytest.UsageError:
        raise
    except Exception as error:
        cause = getattr(error, "cause", None) or error.__cause__ or error
        process.secrets.learn()
        process.emit(stopped(process.name, cause, "conftest"))
        raise


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    if process := config.stash.get(_PROCESS, None):
        if config.getoption("dist", None) == "each":
            raise pytest.UsageError(
                "--dist each runs a test in several environments; give each its own qtest run"
            )
        choose_workers(config, process.instructions)
    else:
        process = _worker(config)
    process.secrets.learn()
    options.adjust(config, process.instructions.selection)
    choose_seeds(config, process.instructions.seed)
    config.pluginmanager.import_plugin("qtest.plugin.naming")
    try:
        status = yield
    except SystemExit as leaving:
        raise SystemExit(process.conclusion.conclude(leaving.code)) from leaving
    except pytest.UsageError:
        raise
    except Exception as error:  # pytest reports none that comes after the tests.
        process.emit(stopped(process.name, error))
        raise
    return status if worker_input(config) else process.conclusion.conclude(status)


def _worker(config: pytest.Config) -> _Process:
    sent = worker_input(config)
    if not sent:
        raise pytest.UsageError(f"{__name__} is for qtest run to load")
    encoded, channel = sent["qtest"]
    assignment = msgspec.json.decode(encoded, type=Assignment)
    append = _appender(assignment.instructions) if channel is None else channel.send
    process = _Process(
        assignment.instructions, assignment.process, assignment.is_first, append, channel is not None
    )
    process.join(config)
    return process


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    process = config.stash[_PROCESS]
    if worker_input(config):
        _register_runners(config, process)
    else:
        _configure_main(config, process)
    config.pluginmanager.register(process.secrets)  # The last to be registered is called first.


def _configure_main(config: pytest.Config, process: _Process) -> None:
    configured = options.configured(config)
    for seeded in seeds_in_use(config):
        process.emit(seeded)
    process.emit(configured)
    if reporter := config.pluginmanager.get_plugin("terminalreporter"):
        config.pluginmanager.register(Sections(reporter))
    if configured.workers:
        config.pluginmanager.register(Workers(process.instructions, process.emit, process.append))
    else:
        _register_runners(config, process)


def _register_runners(config: pytest.Config, process: _Process) -> None:
    """The parts for a process that collects and runs tests."""
    instructions, emit, name = process.instructions, process.emit, process.name
    selection = instructions.selection
    ordering = Ordering(config, instructions)
    parts = [
        ordering,
        CollectionJournal(emit, name, reports_errors=selection.files is None),
        TestJournal(emit, name, instructions.fatal_fixtures),
        Leaks(emit),
        OwnTimeouts(emit, name, instructions.timeout),
        HypothesisSeed(emit, instructions.seed),
    ]
    if process.is_first and selection.census:
        parts.append(Census(emit, selection, ordering))
    if is_measuring(config):
        parts.append(SavedCoverage(config))
    for part in parts:
        config.pluginmanager.register(part)
