"""Reads the journal of ``qtest run``, which may be cut short, damaged or written by a stranger."""

import codecs
from pathlib import Path

import msgspec

from qtest.triage.errors import InputError
from qtest.triage.formats import events
from qtest.triage.formats.plan import MAX_SHARDS
from qtest.triage.formats.version import UNREADABLE, Versioned, refuse_newer
from qtest.triage.model.results import Results
from qtest.triage.readers.journal.cleaning import cleaned
from qtest.triage.readers.journal.ledger import Ledger
from qtest.triage.wording import listing

MAX_BYTES = 2**30
MAX_DAMAGED_LINES = 100

decode_event = msgspec.json.Decoder(events.Event).decode


def read_journal(path: Path) -> Results:
    """All that the journal holds. What is damaged or absent becomes a gap."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_BYTES >> 20} MiB")
    damaged: list[int] = []
    with path.open("rb") as lines:
        ledger = Ledger(_read_header(path, lines.readline()).shard)
        for number, line in enumerate(lines, 2):
            try:
                ledger.apply(decode_event(line))
            except UNREADABLE as error:
                if line.strip():
                    damaged.append(number)
                if len(damaged) > MAX_DAMAGED_LINES:
                    raise InputError(f"{path}: over {MAX_DAMAGED_LINES} lines are damaged") from error
    if damaged:
        ledger.results.gaps.append(f"{path.name}: line {damaged[0]} is damaged ({len(damaged)} in all)")
    if not ledger.closed:
        ledger.results.gaps.append(cut_short("was killed", ledger))
    ledger.results.gaps = list(dict.fromkeys(ledger.results.gaps))
    return cleaned(ledger.results)


def cut_short(how: str, ledger: Ledger) -> str:
    """The gap of a run that ended early, with the tests that it was in the middle of."""
    running = [test for test in ledger.running.values() if test not in ledger.results]
    return f"the run {how}" + (f" while it ran {listing(running)}" if running else "")


def _read_header(path: Path, line: bytes) -> events.Opened:
    line = line.removeprefix(codecs.BOM_UTF8)
    try:
        refuse_newer(path, "schema", msgspec.json.decode(line, type=Versioned).schema, events.SCHEMA)
        header = msgspec.json.decode(line, type=events.Opened)
    except UNREADABLE as error:
        raise InputError(f"{path}: not a qtest journal in UTF-8: line 1: {error}") from error
    shard = header.shard
    if shard and not (1 <= shard.index <= shard.count <= MAX_SHARDS and len(shard.plan) in (0, shard.count)):
        raise InputError(
            f"{path}: line 1: shard {shard.index}/{shard.count} is impossible, or is not in its plan"
        )
    return header
