"""The plan file: which tests each shard runs, frozen once for all hosts."""

import codecs
from collections import Counter
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from qtest.triage.errors import InputError
from qtest.triage.formats.version import UNREADABLE, check_schema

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
    """Replace the file in one step, so that no host finds half a plan."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.tmp")
    draft.write_bytes(msgspec.json.format(msgspec.json.encode(plan), indent=1) + b"\n")
    draft.replace(path)


def read_plan(path: Path) -> Plan:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_BYTES >> 20} MiB")
    content = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    try:
        check_schema(path, content, SCHEMA)
        plan = msgspec.json.decode(content, type=Plan)
    except UNREADABLE as error:
        raise InputError(f"{path}: not a qtest plan in UTF-8: {error}") from error
    for test, times in Counter(test for shard in plan.shards for test in shard).most_common(1):
        if times > 1:
            raise InputError(f"{path}: {test} is planned {times} times")
    return plan
