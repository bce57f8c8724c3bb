"""All use of the private parts of pytest and xdist, and all that differs between their versions."""

import argparse
import subprocess
from collections.abc import Callable, Sequence
from contextlib import ContextDecorator
from pathlib import Path
from typing import Any

import pytest
from _pytest.fixtures import FixtureDef
from _pytest.terminal import TerminalReporter

__all__ = ["FixtureDef", "TerminalReporter"]  # pytest exports them only from 8.1 and 8.4.

Place = tuple[Path, tuple[str, ...]]
"""A path, and the names that follow it in a node id."""

_PLACES = pytest.StashKey[tuple[object, list[Place]]]()


def requested_places(session: pytest.Session) -> list[Place]:
    """What the session collects, which ``config.args`` need not be. The same list while that is unchanged."""
    arguments: Sequence[Any] = session._initial_parts
    source, places = session.stash.get(_PLACES, (None, []))
    if source is not arguments or len(places) != len(arguments):
        pairs = (each if isinstance(each, tuple) else (each.path, each.parts) for each in arguments)
        places = [(path, tuple(names)) for path, names in pairs]
        session.stash[_PLACES] = arguments, places
    return places


def function_like(model: pytest.Function, parent: pytest.Collector, name: str) -> pytest.Function:
    """An item with the fixtures of ``model``, which spares working them out again."""
    return pytest.Function.from_parent(parent, name=name, fixtureinfo=model._fixtureinfo)


def subtest_context(report: pytest.TestReport) -> Any:
    """The ``msg`` and ``kwargs`` of a subtest, or ``None``. Before pytest 9, subtests are a plugin's."""
    is_subtest = type(report).__name__ in ("SubtestReport", "SubTestReport")
    return report.context if is_subtest else None


class _Word(str):
    """Keeps its identity on its way through the parser, unlike a string that may be shared."""


def classified_words(config: pytest.Config, words: Sequence[str]) -> list[tuple[str, bool]]:
    """Each word, with ``@files`` read, and whether pytest takes it for a path."""
    parser = config._parser
    reader = argparse.ArgumentParser(fromfile_prefix_chars="@")
    own = [_Word(word) for word in reader._read_args_from_files(list(words))]
    known, unknown = parser.parse_known_and_unknown_args(own)
    paths = set(map(id, (*known.file_or_dir, *unknown)))
    return [(str(word), id(word) in paths) for word in own]


def replace_fixture_function(fixture: "FixtureDef[Any]", function: Callable[..., Any]) -> None:
    fixture.func = function  # type: ignore[misc]


def is_builtin(plugin: object) -> bool:
    module = getattr(plugin, "__name__", type(plugin).__module__)
    return str(module).startswith("_pytest.")


def amend_exit_status(session: pytest.Session, amend: Callable[[int], int]) -> None:
    """Changes the status before any ``pytest_sessionfinish`` sees it, in its argument too."""

    def before(hook: str, _implementations: object, arguments: Any) -> None:
        if hook == "pytest_sessionfinish":
            session.exitstatus = arguments["exitstatus"] = amend(arguments["exitstatus"])

    session.config.pluginmanager.add_hookcall_monitoring(before, lambda *_: None)


def around_failure_sections(reporter: TerminalReporter, context: Callable[[], ContextDecorator]) -> None:
    """Has pytest write its own account of failures and totals inside ``context``."""
    names = ["summary_errors", "summary_failures", "summary_stats"]
    if reporter.config.option.reportchars == "fE":  # Unless the user asked for it with -r.
        names.append("short_test_summary")
    for name in names:
        setattr(reporter, name, context()(getattr(reporter, name)))


def too_many_warnings(reporter: TerminalReporter) -> str:
    """How ``--max-warnings`` is exceeded. pytest itself looks only if all tests passed."""
    most = reporter._get_max_warnings() if hasattr(reporter, "_get_max_warnings") else None
    found = len(reporter.stats.get("warnings", ()))
    return f"maximum allowed warnings exceeded: {found} > {most}" if most is not None and found > most else ""


def worker_input(config: pytest.Config) -> dict[str, Any] | None:
    """What xdist's controller sent, or ``None`` if this is no worker."""
    return getattr(config, "workerinput", None)


def local_process(node: Any) -> "subprocess.Popen[bytes] | None":
    """The process of an xdist worker, unless it is on another host."""
    gateway = node.gateway
    return gateway._io.popen if gateway.spec.popen and not gateway.spec.via else None
