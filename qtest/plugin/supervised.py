"""The plugin that ``qtest run`` loads with ``-p``. It sets up the parts that each process needs."""

import os
from collections.abc import Callable, Generator
from contextlib import suppress
from os import getpid
from pathlib import Path

import msgspec
import pytest

from qtest.plugin.journal import CollectionJournal, Ending, TestJournal, stopped
from qtest.plugin.leaks import Leaks
from qtest.plugin.ordering import Ordering
from qtest.plugin.watchdog import OwnTimeouts, Watchdog
from qtest.plugin.workers import Workers, choose_workers
from qtest.protocol.instructions import VARIABLE, Instructions
from qtest.protocol.journal import Emit, append_to, encode
from qtest.triage.formats import events

pytest_plugins = ["qtest.plugin.naming"]

_INSTRUCTIONS = pytest.StashKey[Instructions]()
_NOT_RUNS = {
    "usepdb": "--pdb",
    "trace": "--trace",
    "collectonly": "--collect-only",
    "setuponly": "--setup-only",
    "setupplan": "--setup-plan",
    "looponfail": "--looponfail",
    "showfixtures": "--fixtures",
    "markers": "--markers",
}


def _appender(instructions: Instructions) -> Callable[[bytes], None]:
    append = append_to(Path(instructions.journal))

    def append_or_exit(line: bytes) -> None:
        try:
            append(line)
        except OSError as error:
            # Going on would run tests whose results are lost. An empty file fits even on a full disk.
            with suppress(OSError):
                (instructions.write_errors / str(error.errno)).touch()
            os._exit(os.EX_IOERR)

    return append_or_exit


def _emitter(append: Callable[[bytes], None]) -> Emit:
    pid = getpid()

    def emit(event: events.Event) -> None:
        if getpid() == pid:  # The child of a fork does not speak for its parent.
            append(encode(event))

    return emit


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None]:
    """The earliest hook. Only the main process finds the variable: workers and tests never see it."""
    path = os.environ.pop(VARIABLE, None)
    if path is None:
        return (yield)
    instructions = msgspec.json.decode(Path(path).read_bytes(), type=Instructions)
    early_config.stash[_INSTRUCTIONS] = instructions
    early_config.pluginmanager.register(Watchdog(instructions, instructions.session))
    if instructions.selection.tests is not None:
        # pytest-cov starts in this hook. A later session must add to the first one's data.
        early_config.known_args_namespace.cov_append = True
    try:
        return (yield)
    except pytest.UsageError:
        raise
    except Exception as error:
        emit = _emitter(_appender(instructions))
        emit(stopped(instructions.session, getattr(error, "cause", error), "conftest"))
        raise


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    if instructions := config.stash.get(_INSTRUCTIONS, None):
        _refuse_other_uses(config)
        _adjust_options(config, instructions)
        choose_workers(config, instructions)
    elif hasattr(config, "workerinput"):
        instructions = msgspec.json.decode(config.workerinput["qtest"][0], type=Instructions)
        config.stash[_INSTRUCTIONS] = instructions
        _adjust_options(config, instructions)
    else:
        raise pytest.UsageError(f"{__name__} is for qtest run to load")
    return (yield)


def _refuse_other_uses(config: pytest.Config) -> None:
    for name, flag in _NOT_RUNS.items():
        if config.getoption(name, False):
            raise pytest.UsageError(f"{flag} does not go with qtest; use it with plain pytest")
    if config.getoption("dist", None) == "each":
        raise pytest.UsageError(
            "--dist each runs a test in several environments; give each its own qtest run"
        )


def _adjust_options(config: pytest.Config, instructions: Instructions) -> None:
    option, selection = config.option, instructions.selection
    option.continue_on_collection_errors = True
    option.collectonly = selection.collect_only
    if selection.tests is not None:
        # The first session has made the choice, and has written the user's own report.
        option.lf = option.failedfirst = option.stepwise = option.stepwise_skip = option.cacheclear = False
        option.xmlpath = None
    if selection.files is not None:
        option.maxfail = 0


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    instructions = config.stash[_INSTRUCTIONS]
    if hasattr(config, "workerinput"):
        _configure_worker(config, instructions)
        return
    append = _appender(instructions)
    emit = _emitter(append)
    workers = _worker_specs(config)
    emit(events.Configured(str(config.rootpath), workers, config.option.maxfail or 0))
    config.pluginmanager.register(Ending(emit, instructions.session))
    if workers:
        config.pluginmanager.register(Workers(instructions, emit, append))
    else:
        _register_runners(config, emit, instructions.session, is_first=True)


def _worker_specs(config: pytest.Config) -> tuple[str, ...]:
    if config.getoption("dist", "no") == "no" or config.option.collectonly:
        return ()
    return tuple(
        spec.partition("*")[2] if spec.partition("*")[0].isdigit() else spec for spec in config.option.tx
    )


def _configure_worker(config: pytest.Config, instructions: Instructions) -> None:
    _, process, is_first, channel = config.workerinput["qtest"]  # type: ignore[attr-defined]
    watchdog = Watchdog(instructions, process)
    write = _emitter(_appender(instructions) if channel is None else channel.send)

    def write_and_keep_time(event: events.Event) -> None:
        write(event)
        watchdog.keep_time(event)

    emit = write if channel is None else write_and_keep_time
    config.pluginmanager.register(watchdog)
    config.pluginmanager.register(Ending(emit, process))
    _register_runners(config, emit, process, is_first=is_first)


def _register_runners(config: pytest.Config, emit: Emit, process: str, *, is_first: bool) -> None:
    """The parts for a process that collects and runs tests."""
    instructions = config.stash[_INSTRUCTIONS]
    selection = instructions.selection
    collection = CollectionJournal(
        emit,
        process,
        reports_errors=selection.files is None,
        takes_census=is_first and selection.tests is None,
    )
    timeouts = OwnTimeouts(emit, process, instructions.timeout)
    for part in (Ordering(config, selection), collection, TestJournal(emit, process), Leaks(emit), timeouts):
        config.pluginmanager.register(part)
