"""Files that the first release wrote: a trunk run, a change to it, and the history with that trunk run."""

import shutil
from pathlib import Path

import pytest

from qtest.triage.history import open_history
from tests.triage.build import qtest, triage

STORED = Path(__file__).parent / "version1"


@pytest.fixture(autouse=True)
def _copies(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))


def judged():
    code, document = triage("change", "--history", "history")
    assert not [note for note in document["notes"] if "damaged" in note]
    failures = document["failures"]
    return code, {each["test"].partition("::")[2]: (each["verdict"], each["status"]) for each in failures}


def test_a_history_keeps_its_verdicts_but_cannot_vouch_for_a_number():
    assert judged() == (
        3,
        {
            "test_flaky": ("flaky", "pass"),
            "test_broken": ("broken_trunk", "pass"),
            "test_number": ("broken_trunk", "rerun"),
        },
    )


def test_it_opens_whole():
    history = open_history("history")
    roster = history.timeline("linux").roster("c1")
    assert (len(roster.ran), roster.skipped) == (5, {"test_model.py::test_skipped"})
    assert history.durations("linux").keys() == roster.ran
    assert history.prune(1) == 0
    assert (len(open_history("history").timeline("linux").roster("c1").ran), history.problems) == (5, [])


def test_recording_the_run_again_adds_its_numbers_and_no_second_run():
    assert qtest("record", "trunk", "--history", "history").exit_code == 0
    assert judged()[0] == 0
    assert len(open_history("history").timeline("linux").runs) == 1


def test_a_run_folder_opens_whole():
    counts = {"total": 6, "passed": 1, "failed": 2, "flaky": 1, "skipped": 2, "expected_failures": 1}
    assert triage("change")[1]["tests"] == counts


@pytest.mark.parametrize("signature", ["assert <n> >= <n>", "assert 19.9 >= 20"])
def test_a_quarantine_entry_still_holds(signature):
    Path("quarantine.toml").write_text(
        "format = 1\n[[entry]]\ntest = 'test_model.py::test_number'\nconfig = '*'\n"
        f"signature = '{signature}'\nreason = 'r'\nexpires = 2999-01-01"
    )
    assert judged()[1]["test_number"] == ("quarantined", "pass")
