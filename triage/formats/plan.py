"""The plan file: which tests each shard runs, frozen once for all hosts."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from qtest.triage.errors import InputError
from qtest.triage.formats.documents import converted, read_fields, write_document

SCHEMA = 1
MAX_SHARDS = 10_000
MAX_BYTES = 256 * 2**20


class Plan(Struct, frozen=True, forbid_unknown_fields=True):
    schema: int
    shards: Annotated[tuple[tuple[str, ...], ...], Meta(min_length=1, max_length=MAX_SHARDS)]
    arguments: tuple[str, ...] = ()
    """The pytest arguments that selected the tests."""
    first: tuple[str, ...] = ()
    """Tests that failed recently, so that hosts without the history can run them first."""


def write_plan(path: Path, plan: Plan) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_document(path, plan, indent=1)


def read_plan(path: Path) -> Plan:
    plan = converted(path, read_fields(path, SCHEMA, MAX_BYTES), Plan)
    for test, times in Counter(test for shard in plan.shards for test in shard).most_common(1):
        if times > 1:
            raise InputError(f"{path}: {test} is planned {times} times")
    return plan
