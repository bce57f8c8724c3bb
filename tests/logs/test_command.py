import gzip
import json
import shlex
import zipfile
from pathlib import Path

import pytest
from click.testing import CliRunner

from qtest.cli import main
from tests.docs import blocks

LOG = "compiling\na.c:1:1: error: bad\n"


@pytest.fixture(autouse=True)
def _in_an_empty_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path(".git").mkdir()


def explain(*arguments):
    return CliRunner().invoke(main, ["explain", *arguments], catch_exceptions=False)


def rows(*paths):
    result = explain("--format", "json", *paths)
    assert result.exit_code == 0
    return {row["file"]: row for row in map(json.loads, result.stdout.splitlines())}


def test_json_has_one_object_for_each_log():
    Path("a.log").write_text(LOG)
    Path("b.log").write_text("all is well\n")
    Path("c.log").write_text("FAILED a.py::test_a - KeyError: 1\n2 failed in 1s\n")
    a, b, c = rows("a.log", "b.log", "c.log").values()
    assert (a["line"], a["text"], a["cause"]) == (2, "a.c:1:1: error: bad", "build")
    assert (b["line"], b["text"], b["cause"]) == (None, None, "other")
    place = {"line": 1, "context": c["context"], "context_start": 1}
    assert c["tests"] == [{"test": "a.py::test_a", "tries": ["failed"], "message": "KeyError: 1", **place}]
    assert len(c["gaps"]) == 1


def test_folders_zips_and_run_folders():
    Path("run").mkdir()
    Path("run/run.json").write_text("{}")
    Path("run/a.log.gz").write_bytes(gzip.compress(LOG.encode()))
    with zipfile.ZipFile("logs.zip", "w") as archive:
        archive.writestr("build/1_make.txt", LOG)
    found = rows("run", "logs.zip")
    assert {name: row["line"] for name, row in found.items()} == {
        "run/a.log.gz": 2,
        "logs.zip/build/1_make.txt": 2,
    }


def test_one_bad_file_hides_no_other():
    Path("cut.gz").write_bytes(gzip.compress(LOG.encode())[:-9])
    Path("bad.zip").write_text("no archive")
    Path("a.log").write_text(LOG)
    found = rows("cut.gz", "absent.log", "bad.zip", "a.log")
    assert found.pop("a.log")["line"] == 2
    assert sorted(name for name, row in found.items() if name in row["error"]) == [
        "absent.log",
        "bad.zip",
        "cut.gz",
    ]


@pytest.mark.parametrize(
    ("name", "message"),
    [("absent.log", "No such file"), ("empty", "holds no log"), ("a.xml", "JUnit report")],
)
def test_no_readable_log_is_wrong_usage(name, message):
    Path("empty").mkdir()
    Path("a.xml").write_text("<testsuite/>")
    result = explain(name)
    assert result.exit_code == 2
    assert name in result.stderr
    assert message in result.stderr


def test_a_bad_rule_is_wrong_usage():
    Path("qtest.toml").write_text('[[rules]]\nname = "mine"\npattern = "("\n')
    Path("a.log").write_text(LOG)
    result = explain("a.log")
    assert result.exit_code == 2
    assert "rule 'mine'" in result.stderr


def test_a_terminal_gets_what_it_can_show():
    Path("a.log").write_text("error: 尺度 is 0\n", "utf-8")
    assert "error: ?? is 0" in CliRunner(charset="cp1252").invoke(main, ["explain", "a.log"]).stdout


def test_the_manual():
    Path("job.log").write_text(blocks("docs/logs.md", "text")[0])
    command, _, output = blocks("docs/logs.md", "console")[0].partition("\n")
    assert explain(*shlex.split(command)[3:]).stdout.strip() == output.strip()

    Path("qtest.toml").write_text(blocks("docs/logs.md", "toml")[0])
    Path("own.log").write_text("calibration drifted by 4.5%\nerror: telemetry is off\n")
    row = rows("own.log")["own.log"]
    assert (row["line"], row["rule"], row["others"]) == (1, "calibration-drift", [])
