"""``qtest triage NEW --against OLD``."""

from pathlib import Path

import pytest

from tests.triage.build import junit, qtest, triage, write_folder

OLD = {"test_broken": "KeyError", "test_fixed": "KeyError", "test_breaks": None}
NEW = {"test_broken": "KeyError", "test_fixed": None, "test_breaks": "ValueError"}


def outcome(*arguments):
    code, document = triage(*arguments)
    verdicts = {each["test"].rpartition("::")[2]: each["verdict"] for each in document["failures"]}
    return code, verdicts, [test.rpartition("::")[2] for _, test in document["changes"]["fixed"]]


EXPECTED = (1, {"test_breaks": "new", "test_broken": "broken_trunk"}, ["test_fixed"])


@pytest.mark.parametrize("old", [{}, {"commit": "new"}, {"pull_request": 3, "id": "new"}])
def test_whatever_the_commit_and_the_configs_name(tmp_path, old):
    write_folder(tmp_path / "old", OLD, {"config": "torch2.14"}, **old)
    write_folder(tmp_path / "new", NEW, {"config": "torch2.15"})
    assert outcome("new", "--against", "old") == EXPECTED


def test_the_history_does_not_take_the_bases_place(tmp_path):
    qtest("record", write_folder(tmp_path / "recorded", NEW, commit="old"), "--history", "h")
    write_folder(tmp_path / "old", OLD)
    assert outcome(write_folder(tmp_path / "new", NEW), "--against", "old", "--history", "h") == EXPECTED


def test_loose_reports_are_paired_by_their_names():
    for folder, cases in (("old", OLD), ("new", NEW)):
        Path(folder).mkdir()
        Path(folder, "a.xml").write_text(junit(cases))
        Path(folder, "b.xml").write_text(junit({"test_other": None}))
    assert outcome("new", "--against", "old") == outcome("new/a.xml", "--against", "old/a.xml") == EXPECTED


def test_a_base_that_cannot_be_read_is_wrong_usage(tmp_path):
    result = qtest("triage", write_folder(tmp_path / "new", NEW), "--against", "absent")
    assert (result.exit_code, "absent: no such file" in result.stderr) == (2, True)
