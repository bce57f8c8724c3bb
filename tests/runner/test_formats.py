"""Journals and plans that are cut, damaged, newer or not what they claim."""

import codecs
import random

import pytest

from qtest.protocol.journal import encode
from qtest.triage.errors import InputError
from qtest.triage.formats import events
from qtest.triage.formats.plan import Plan, read_plan, write_plan
from qtest.triage.model.results import Error, Outcome, Shard, Try
from qtest.triage.readers.journal import read_journal

JOURNAL = b"".join(
    map(
        encode,
        [
            events.Opened(events.SCHEMA, Shard(1, 2, plan=(("a", "b", "gone"), ("c",)))),
            events.Collected(("a", "b"), "digest"),
            events.Started("1", "a"),
            events.Tried("1", "a", Try(Outcome.PASSED, 0.5)),
            events.Started("1", "b"),
            events.Tried("1", "b", Try(Outcome.FAILED, errors=(Error("é"),))),
            events.Tried("2", "b", Try(Outcome.PASSED)),
            events.Replayed("b"),
            events.Closed(),
        ],
    )
)


@pytest.fixture
def file(tmp_path):
    def write(content):
        (tmp_path / "file").write_bytes(content)
        return tmp_path / "file"

    return write


@pytest.mark.parametrize("content", [JOURNAL, codecs.BOM_UTF8 + JOURNAL.replace(b"\n", b"\r\n") + b"\r\n"])
def test_whole_journal(file, content):
    results = read_journal(file(content))
    assert (results.passed, results.expected, results.shard.digest) == (
        {"a": 0.5},
        {"a", "b", "gone"},
        "digest",
    )
    assert (len(results.tries["b"]), results.gaps, results.unreplayed) == (2, [], set())


def test_journal_cut_anywhere_has_a_gap_and_confirms_no_flake_early(file):
    for end in range(JOURNAL.index(b"\n"), len(JOURNAL) - 1):
        results = read_journal(file(JOURNAL[:end]))
        assert results.gaps and results.expected == {"a", "b", "gone"}
        if len(results.tries_of("b")) == 2 and end <= JOURNAL.index(b'{"event":"replayed'):
            assert results.unreplayed == {"b"}


def test_damaged_line_is_a_gap_and_the_rest_is_kept(file):
    results = read_journal(file(JOURNAL.replace(b"0.5", b"\xff")))
    assert ("a" in results, "b" in results, results.gaps) == (
        False,
        True,
        ["file: line 4 is damaged (1 in all)"],
    )


def test_random_damage_gives_results_or_a_clear_error(file):
    rng, refused = random.Random(0), 0
    for _ in range(500):
        content = bytearray(JOURNAL)
        content[rng.randrange(len(content))] = rng.choice(b'0919"{}[],\xff-e')
        try:
            assert read_journal(file(content)).expected
        except InputError:
            refused += 1
    assert 0 < refused < 250


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a qtest journal"),
        (JOURNAL.decode().encode("utf-16"), "in UTF-8"),
        (b'{"event": "new", "schema": 3}', "has schema 3"),
        (JOURNAL.replace(b'"index":1', b'"index":3'), "shard 3/2"),
        (b'{"event":"opened","schema":1,"shard":{"index":1,"count":99999999999}}', "impossible"),
        (JOURNAL + b"junk\n" * 200, "lines are damaged"),
    ],
    ids=range(6),
)
def test_unusable_journal(file, content, message):
    with pytest.raises(InputError, match=message):
        read_journal(file(content))


def test_plan_is_read_back(tmp_path):
    plan = Plan(1, (("é::a\n",), ()), ("-k", "x"), ("é::a\n",))
    write_plan(tmp_path / "new" / "plan.json", plan)
    assert read_plan(tmp_path / "new" / "plan.json") == plan


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"schema": 2, "groups": 1}', "has schema 2"),
        (b'{"schema": 1, "shards": [["a"], ["a"]]}', "a is planned 2 times"),
        (b'{"schema": 1, "shards": []}', "shards"),
        (b'{"schema": 1, "shards": [["a"', "line 1 column 30"),
    ],
)
def test_unusable_plan(file, content, message):
    with pytest.raises(InputError, match=message):
        read_plan(file(content))
