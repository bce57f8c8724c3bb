import json
import random
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from msgspec.structs import replace

from qtest.cli.options import judge
from qtest.triage.assess import assess
from qtest.triage.errors import InputError
from qtest.triage.history import open_history
from qtest.triage.history.files import NewObjects, Objects, pack, unpack
from qtest.triage.history.roster import Rosters, add_roster
from qtest.triage.history.store import Overlay
from qtest.triage.history.trends import wilson_interval
from qtest.triage.model.results import Outcome, Try
from tests.triage.build import (
    OTHER,
    PASS,
    TEST,
    change,
    fail,
    job,
    qtest,
    triage,
    trunk,
    trunk_of,
    write_folder,
)

BOOM = fail()


def recorded(location, runs):
    history = open_history(location)
    for run in runs:
        history.record(run)
    return open_history(location)


def files_of(location):
    store = open_history(location)._store
    return store.read(store.names("runs") + store.names("objects"))


def overwrite(location, files):
    store = open_history(location)._store
    with store.writing():
        store.write(files)


def judged(location, base="c1"):
    return assess(change(job({TEST: [BOOM], OTHER: [PASS]}), base=base), history=open_history(location))


def test_record_then_triage(location, tmp_path):
    cases = {"test_a'); DROP TABLE qtest_history; --": "ValueError: 100% boom"}
    assert (
        "c1: recorded" in qtest("record", write_folder(tmp_path / "c1", cases), "--history", location).stdout
    )
    before = files_of(location)
    assert "already recorded" in qtest("record", "c1", "--history", location).stdout
    pull = write_folder(tmp_path / "pr", cases, base="c1", pull_request=3)
    assert "never evidence" in qtest("record", pull, "--history", location).stdout
    code, document = triage(pull, "--history", location)
    assert (code, document["failures"][0]["verdict"]) == (0, "broken_trunk")
    assert files_of(location) == before


def test_a_bad_run_does_not_keep_the_others_out(location, tmp_path):
    write_folder(tmp_path / "runs/c1", {"a": None})
    (write_folder(tmp_path / "runs/c2", {"a": None}) / "run.json").write_text("{")
    result = qtest("record", "runs", "--history", location)
    assert (result.exit_code, "c2/run.json" in result.stderr) == (2, True)
    assert [run.commit for run in open_history(location).runs] == ["c1"]


def test_shards_and_attempts_recorded_apart_are_one_run(location):
    history = recorded(
        location, [trunk(1, job({TEST: [BOOM]}, name="1")), trunk(1, job({OTHER: [PASS]}, name="2"))]
    )
    assert history.timeline("x86").roster("c1").ran == {TEST, OTHER}
    assert judged(location).failures[0].verdict == "broken_trunk"
    history.record(trunk(1, job({TEST: [PASS]}, name="1", attempt=2)))
    assert "flaked in 1 of 1 trunk run " in judged(location).failures[0].reason


def test_planning_sees_recent_durations_setup_and_failures(location):
    runs = [
        trunk(n, job({TEST: [Try(Outcome.PASSED, n)], OTHER: [BOOM if n == 7 else PASS]}, setup={"f.py": n}))
        for n in range(1, 9)
    ]
    history = recorded(location, reversed(runs))
    assert history.durations("x86")[TEST] == pytest.approx([4, 5, 6, 7, 8], rel=0.04)
    assert history.setup_costs("x86") == {"f.py": [4, 5, 6, 7, 8]}
    assert (history.recent_failures("x86"), history.durations("arm")) == ({OTHER}, {})


def test_any_damaged_file_is_named_the_rest_serve_and_recording_mends_it(location):
    runs = trunk_of([BOOM], [PASS])
    recorded(location, runs)
    whole = files_of(location)
    for name, content in whole.items():
        overwrite(location, {name: content[:-3]})
        history = open_history(location)
        report = assess(change(job({TEST: [BOOM], OTHER: [PASS]})), history=history)
        history.durations("x86"), history.setup_costs("x86")
        assert [name in problem for problem in history.problems] == [True]
        assert report.status == ("fail" if b'"commit":"c1"' in unpack(content) else "pass")
        assert not recorded(location, runs).problems
        assert unpack(files_of(location)[name])


def test_no_earlier_run_stands_in_for_a_damaged_one(location):
    recorded(location, trunk_of([BOOM], [PASS]))
    overwrite(location, {name: b"" for name, each in files_of(location).items() if b'"c2"' in unpack(each)})
    report = judged(location, base="c2")
    assert (report.status, "is damaged" in report.notes[-1]) == ("fail", True)


def test_a_newer_format_is_refused_and_never_pruned(location):
    overwrite(location, {"runs/next.json.gz": pack(b'{"format": 3}')})
    with pytest.raises(InputError, match="has format 3"):
        open_history(location).prune(1)
    assert list(files_of(location)) == ["runs/next.json.gz"]


WRITER = """
import os, signal, sys
from tests.triage.build import PASS, job, trunk
from qtest.triage.history import open_history

history = open_history(sys.argv[1])
if len(sys.argv) > 2:
    write = history._store.write

    def die_midway(files):
        write(dict(list(files.items())[: int(sys.argv[2])]))
        os.kill(os.getpid(), signal.SIGKILL)

    history._store.write = die_midway
for number in range(8):
    history.record(trunk(number, job({f"t{each}": [PASS] for each in range(number, 1500)})))
"""


def start_writer(*arguments):
    return subprocess.Popen([sys.executable, "-c", WRITER, *arguments], cwd=Path(__file__).parents[2])


def test_concurrent_and_killed_writers_leave_whole_runs(location):
    for files_written in ("1", "4"):
        assert start_writer(location, files_written).wait() == -9
        assert open_history(location).runs == []
    writers = [start_writer(location) for _ in range(3)]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    history = open_history(location)
    assert [len(history.timeline("x86").roster(run.commit).ran) for run in history.runs] == [
        *range(1500, 1492, -1)
    ]
    assert not history.problems


def test_prune_keeps_each_configs_last_runs_and_nothing_else(location, tmp_path):
    runs = [trunk(n, job({f"t{n}": [PASS]}, config="arm" if n == 1 else "x86")) for n in range(1, 6)]
    recorded(location, runs)
    assert qtest("history", "--history", location, "--prune", 2).stdout == "Deleted 2 runs.\n"
    recorded(tmp_path / "fresh", [runs[0], *runs[3:]])
    assert files_of(location).keys() == files_of(tmp_path / "fresh").keys()


def test_the_history_command(location):
    slow, flaky = "a.py::test_slow", "a.py::test_flaky"
    states = [[PASS]] * 6 + [[fail("KeyError")], None, [BOOM], [BOOM]]
    runs = [
        trunk(
            n,
            job(
                {slow: [Try(Outcome.PASSED, 30)], flaky: [BOOM, PASS][n % 5 > 0 :]}
                | ({TEST: tries} if tries else {})
            ),
        )
        for n, tries in enumerate(states, 1)
    ]
    recorded(location, runs)
    shown = json.loads(qtest("history", "--history", location, "--format", "json").stdout)
    assert [(row["test"], row["last_good"], row["first_bad"]) for row in shown["broken"]] == [
        (TEST, "c7", "c9")
    ]
    assert [(row["test"], row["flakes"], row["runs"]) for row in shown["flakiest"]] == [(flaky, 2, 10)]
    assert shown["slowest"][0]["test"] == slow
    text = qtest("history", "--history", location).stdout
    assert ("c7..c9" in text, "20.0% (5.7% to 51.0%)" in text) == (True, True)


def test_wilson_interval_against_a_published_value():
    assert wilson_interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)


def test_quarantine_proposals_can_be_appended_and_are_later_released(location):
    def proposals():
        return qtest("quarantine", "--history", location, "--clean", 3).stdout

    flake = [fail('OSError: "port" 5001 is busy'), PASS]
    recorded(location, trunk_of(flake, flake))
    assert tomllib.loads(proposals()) == {}
    recorded(location, trunk_of(flake, flake, flake))
    Path("quarantine.toml").write_text(proposals())
    (entry,) = tomllib.loads(Path("quarantine.toml").read_text())["entry"]
    assert (entry["test"], entry["signature"]) == (TEST, 'OSError: "port" <n> is busy')
    assert proposals().startswith("# Nothing to add")
    recorded(location, trunk_of(flake, flake, flake, [PASS], [PASS], [PASS]))
    assert proposals() == f"# Release {TEST} (x86): has not failed this way in its last 3 runs\n"
    recorded(location, [trunk(n, job({OTHER: [PASS]})) for n in range(7, 12)])
    assert "matches no test" in proposals()


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://me:secret@/db?host=/nowhere", "/nowhere"),
        ("mysql://me:secret@/db", "starts with postgresql"),
    ],
)
def test_an_unusable_url_is_explained_without_its_password(url, cause):
    result = qtest("history", "--history", url)
    assert (result.exit_code, cause in result.stderr, "secret" in result.stderr) == (2, True, False)


def test_rosters_answer_as_sets_do_and_share_their_pages():
    generator = random.Random(4)
    universe = [f"f{generator.randrange(40)}.py::test_{number}" for number in range(20_000)]
    sets = [set(universe) - set(generator.sample(universe, 2)) for _ in range(10)] + [
        set(),
        set(universe[:3]),
    ]
    new, store = NewObjects(), Overlay(None)
    digests = [add_roster(sorted(each), new) for each in sets]
    store.write({name: pack(content) for name, content in new.items()})
    rosters = Rosters(Objects(store))
    assert [set(rosters.tests(digest)) for digest in digests] == sets
    for asked in (universe, [*(set(universe) - sets[0]), "", "zz"]):
        counts = rosters.count_holding(dict.fromkeys(digests, 1), asked)
        assert [counts[test] for test in asked] == [sum(test in each for each in sets) for test in asked]
    assert sum(map(len, new.values())) < 3 * len("".join(universe))


@pytest.mark.parametrize(
    "url",
    [
        "postgresql:/me:secret@/db?host=/nowhere",
        "postgresql//me:secret@/db?host=/nowhere",
        "me:secret@/db?host=/nowhere",
        "host=/nowhere password=secret",
        "postgresql://me:a@secret@/db?host=/nowhere",
        "sqlite:/secret.db",
    ],
)
def test_a_mistyped_url_is_refused_and_not_repeated(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = qtest("record", write_folder(tmp_path / "c1", {"a": None}), "--history", url)
    assert (result.exit_code, "URL" in result.stderr, "secret" in result.output) == (2, True, False)
    assert [path.name for path in tmp_path.iterdir()] == ["c1"]


def test_tests_that_have_run_get_their_report_when_the_database_is_gone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run, url = write_folder(tmp_path / "c1", {"a": "KeyError"}), f"postgresql://me@/db?host={tmp_path}"
    with judge([run], url, own_shard=True) as report:
        assert (report.counts.failed, report.nothing_compared) == (1, True)
        assert "history could not be read" in report.notes[0]
    assert qtest("triage", run, "--history", url).exit_code == 2


def test_a_runs_bytes_do_not_depend_on_where_or_when_it_is_recorded(tmp_path):
    first, second = (replace(run, time=None) for run in trunk_of([BOOM], [PASS]))
    one, other = recorded(tmp_path / "one", [first, second]), recorded(tmp_path / "other", [second, first])
    assert files_of(tmp_path / "one") == files_of(tmp_path / "other")
    assert [[run.commit for run in each.runs] for each in (one, other)] == [["c1", "c2"], ["c2", "c1"]]
    assert other.prune(1) == 1
    assert len(list((tmp_path / "other/order").iterdir())) == 1


def test_a_proposal_names_the_numbers_that_never_varied(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, values, signature in (("steady", "777", "got 7"), ("varying", "789", "got <n>")):
        recorded(name, trunk_of(*([fail(f"got {value}"), PASS] for value in values)))
        assert f'signature = "{signature}"' in qtest("quarantine", "--history", name).stdout
