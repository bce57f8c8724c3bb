"""Reads the options that pytest has parsed, and adjusts them to the session's part in the run."""

import os
import shlex
from argparse import Namespace
from collections.abc import Iterator

import pytest

from qtest.plugin.coverage import is_measuring
from qtest.plugin.naming import writable
from qtest.plugin.pytest_internals import classified_words
from qtest.plugin.workers import given_specs, worker_name
from qtest.protocol.instructions import Selection
from qtest.protocol.words import masked
from qtest.triage.formats import events
from qtest.triage.text import clean

_NOT_RUNS = {
    "usepdb": "--pdb",
    "trace": "--trace",
    "collectonly": "--collect-only",
    "setuponly": "--setup-only",
    "setupplan": "--setup-plan",
    "looponfail": "--looponfail",
    "showfixtures": "--fixtures",
    "show_fixtures_per_test": "--fixtures-per-test",
    "markers": "--markers",
    "cacheshow": "--cache-show",
    "version": "--version",
}
_OUTPUTS = ("xmlpath", "log_file", "basetemp", "htmlpath", "report_log", "json_report_file", "debug")
_LATER_SESSIONS = {
    # The first session has chosen the tests. pytest-testmon would also take a pass on retry as final.
    **dict.fromkeys(("lf", "failedfirst", "stepwise", "stepwise_skip", "cacheclear"), False),
    **dict.fromkeys(("qtest_shard", "qtest_plan", "splits"), None),
    "no-testmon": True,
    # And it has written the user's own reports.
    **dict.fromkeys(("xmlpath", "htmlpath", "report_log", "json_report"), None),
    "log_file_mode": "a",
}


def other_use(options: Namespace) -> str | None:
    """The option that asks for something other than a run, if there is one."""
    return next((flag for name, flag in _NOT_RUNS.items() if getattr(options, name, None)), None)


def adjust(config: pytest.Config, selection: Selection) -> None:
    option = config.option
    option.continue_on_collection_errors = True
    option.collectonly = selection.collect_only
    option.color = "no"  # pytest counts escapes as text when it shortens a diff.
    if not selection.census:
        vars(option).update((name, value) for name, value in _LATER_SESSIONS.items() if name in option)
        if "splits" in option:  # pytest-split refuses a group without them.
            option.group = None
    if selection.files is not None or selection.is_replay:
        option.maxfail = 0


def configured(config: pytest.Config) -> events.Configured:
    has_workers = config.getoption("dist", "no") != "no" and not config.option.collectonly
    return events.Configured(
        writable(str(config.rootpath)),
        tuple(map(worker_name, given_specs(config))) if has_workers else (),
        config.option.maxfail or 0,
        tuple(map(masked, _options(config))),
        config.getoption("verbose", 0) > 0,
        is_measuring(config),
        tuple(clean(os.path.abspath(path)) for path in _outputs(config) if path),
    )


def _options(config: pytest.Config) -> list[list[str]]:
    words = (*shlex.split(os.environ.get("PYTEST_ADDOPTS", "")), *config.invocation_params.args)
    options: list[list[str]] = []
    for word, is_path in classified_words(config, words):
        if is_path or word == "--":
            continue
        if word.startswith("-") or not options:
            options.append([])
        options[-1].append(writable(word))
    return options


def _outputs(config: pytest.Config) -> Iterator[str | None]:
    yield from (config.getoption(name, None) for name in _OUTPUTS)
    if isinstance(reports := config.getoption("cov_report", None), dict):
        yield from reports.values()
    if config.pluginmanager.has_plugin("logging"):
        yield config.getini("log_file")
