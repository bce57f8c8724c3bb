"""Reads the options that pytest has parsed, and adjusts them to the session's part in the run."""

import os
import shlex
from argparse import Namespace
from collections.abc import Iterator

import pytest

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


def other_use(options: Namespace) -> str | None:
    """The option that asks for something other than a run, if there is one."""
    return next((flag for name, flag in _NOT_RUNS.items() if getattr(options, name, None)), None)


def adjust(config: pytest.Config, selection: Selection) -> None:
    option = config.option
    option.continue_on_collection_errors = True
    option.collectonly = selection.collect_only
    option.color = "no"  # pytest counts escapes as text when it shortens a diff.
    if not selection.census:
        # The first session has made the choice, and has written the user's own report.
        option.lf = option.failedfirst = option.stepwise = option.stepwise_skip = option.cacheclear = False
        option.xmlpath = option.qtest_shard = option.qtest_plan = None
        if getattr(option, "splits", None):  # pytest-split
            option.splits = option.group = None
        # pytest-testmon would also take a pass on retry for the test's last word.
        vars(option)["no-testmon"] = True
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
