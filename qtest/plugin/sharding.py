"""``--qtest-shard`` and ``--qtest-plan``: keeps one shard of what every other plugin has selected."""

from collections.abc import Generator
from pathlib import Path
from typing import Any

import msgspec
import pytest

from qtest.plugin.naming import name_of, stored_id
from qtest.plugin.pytest_internals import worker_input
from qtest.plugin.selection import add_filter
from qtest.protocol.partition import Partition, parse_shard
from qtest.triage.errors import InputError
from qtest.triage.formats.plan import read_plan
from qtest.triage.model.results import Shard
from qtest.triage.wording import listing

PARTITION = pytest.StashKey[Partition]()
_SAW_TESTS = pytest.StashKey[bool]()


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.import_plugin("qtest.plugin.naming")
    partition = config.stash[PARTITION] = Partition(_shard(config))
    # A masked id does not begin with its case's, so such a case is decided once it is an item.
    add_filter(config, lambda case: stored_id(case) != case or partition.takes_case(case))


def _shard(config: pytest.Config) -> Shard:
    if sent := worker_input(config):
        return msgspec.json.decode(sent["qtest_shard"], type=Shard)
    path = config.getoption("qtest_plan")
    try:
        shard = parse_shard(config.getoption("qtest_shard"), read_plan(Path(path)) if path else None)
    except (InputError, OSError) as error:
        raise pytest.UsageError(str(error)) from error
    assert shard, "this plugin is loaded only with one of its options"
    return shard


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """A worker on another host cannot read the plan's file."""
    node.workerinput["qtest_shard"] = msgspec.json.encode(node.config.stash[PARTITION].shard)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_collection_finish(session: pytest.Session) -> Generator[None]:
    """Later than any ``pytest_collection_modifyitems``, so that the final selection is what is divided."""
    config = session.config
    partition = config.stash[PARTITION]
    mine: list[pytest.Item] = []
    others: list[pytest.Item] = []
    for item in session.items:
        (mine if partition.takes_item(name_of(item), _case_of(item)) else others).append(item)
    session.items[:] = mine
    config.hook.pytest_deselected(items=others)
    config.stash[_SAW_TESTS] = partition.saw_tests
    if hasattr(config, "workeroutput"):
        config.workeroutput["qtest_saw_tests"] = partition.saw_tests
    if not config.pluginmanager.has_plugin("qtest.plugin.supervised"):
        _fail_on_mismatch(config, partition)
    return (yield)


def _case_of(item: pytest.Item) -> str:
    if isinstance(item, pytest.Function) and item.parent:
        return f"{item.parent.nodeid}::{item.originalname}"
    return ""


def _fail_on_mismatch(config: pytest.Config, partition: Partition) -> None:
    """Plain pytest takes no census afterwards, so it must fail now."""
    if problems := mismatches(partition):
        report = pytest.CollectReport("qtest-plan", "failed", "\n".join(problems), [])
        config.hook.pytest_collectreport(report=report)


def mismatches(partition: Partition) -> list[str]:
    """How this host's collection differs from the plan."""
    differences = {
        "planned but not collected": partition.absent,
        "collected but not planned": partition.unplanned,
    }
    return [
        f"the plan does not fit this checkout; {how}: {listing(tests)}"
        for how, tests in differences.items()
        if tests
    ]


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any) -> None:
    node.config.stash[_SAW_TESTS] = getattr(node, "workeroutput", {}).get("qtest_saw_tests", False)


def pytest_sessionfinish(session: pytest.Session) -> None:
    """An empty shard passes. An empty selection does not."""
    saw_tests = session.config.stash.get(_SAW_TESTS, False)
    if saw_tests and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
        session.exitstatus = pytest.ExitCode.OK
