"""One sweep: secrets are planted everywhere, every command runs, and every byte that it wrote is searched."""

import gzip
import json
import subprocess

import pytest

from tests.runner.project import QTEST, environment

# Put together here, so that no scanner takes this file for a leak.
PLANTED = {
    "SHAPED": "ghp_" + "Qz7Lm2Xc" * 5,
    "IN_URL": "Url" + "Pw4471xk",
    "NAMED": "Named" + "Value9023",
    "SERVICE_TOKEN": "jumpy-wombats-" + "xylophones-quack-zigzagging",
}
FORMATS = ("text", "json", "markdown", "html")
CONFTEST = """
import os
os.environ["LATE_API_KEY"] = os.environ["NAMED"][::-1]

def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line("summary " + os.environ["SHAPED"])
"""
TESTS = """
import ctypes, logging, os, sys, unittest, warnings
import pytest

SHAPED, OWN, LATE = (os.environ[name] for name in ("SHAPED", "SERVICE_TOKEN", "LATE_API_KEY"))
URL = f"postgresql://ci:{os.environ['IN_URL']}@127.0.0.1/db"
SETTINGS = {"db_password": os.environ["NAMED"]}
ALL = f"{SHAPED[:12]}\\x1b[1m{SHAPED[12:]}\\x1b[0m {URL} {SETTINGS} {OWN} {LATE}"

@pytest.mark.parametrize("value", [SHAPED + "a", SHAPED + "b", URL, OWN])
def test_ids(value):
    assert value == SHAPED + "a"

def test_output(record_property):
    print(ALL); print(ALL, file=sys.stderr); logging.error(ALL); warnings.warn(ALL)
    record_property("op", SHAPED)
    raise ValueError("x" * 1990 + " " + ALL + " " + "y" * 50_000)

def test_skip():
    pytest.skip(ALL)

def test_crash():
    os.write(2, ALL.encode()); ctypes.string_at(0)

class TestLabels(unittest.TestCase):
    def test_subtest(self):
        with self.subTest(token=SHAPED, url=URL):
            self.assertEqual(OWN, "other")
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """``written`` holds all that the commands made and printed."""
    folder = tmp_path_factory.mktemp("sweep")
    project, written = folder / "project", folder / "written"
    project.mkdir(), written.mkdir()
    (project / "conftest.py").write_text(CONFTEST)
    (project / "test_it.py").write_text(TESTS)
    everything = f"{PLANTED['SHAPED']} https://ci:{PLANTED['IN_URL']}@host.example {PLANTED['SERVICE_TOKEN']}"
    (project / "job.log").write_text(
        f"FAILED a.py::test[{PLANTED['SHAPED']}] - {everything}\nerror: {everything}\n"
    )
    case = f'<testcase classname="C" name="t[{everything}]"><failure message="{everything}"/></testcase>'
    (project / "job.xml").write_text(f"<testsuite>{case}</testsuite>")
    job = {
        "name": everything,
        "conclusion": "failure",
        "step": everything,
        "log": "job.log",
        "junit": ["job.xml"],
    }
    job["url"] = f"https://ci.example/1?token={PLANTED['SHAPED']}"
    (project / "run.json").write_text(json.dumps({"id": "2", "commit": "abc1234", "jobs": [job]}))

    history = "--history", written / "history"
    database = f"postgresq://ci:{PLANTED['IN_URL']}@127.0.0.1/db"
    commands = [
        (
            "run",
            "test_it.py",
            "-v",
            "--trunk",
            "--retries=1",
            "--out",
            written / "run",
            f"-omark={PLANTED['SHAPED']}",
        ),
        ("rerun", written / "run", "--retries=0", "--out", written / "rerun", "-omark=again"),
        ("plan", "test_it.py", "--shards=2", "--out", written / "plan.json"),
        ("record", written / "run", ".", *history),
        *(
            ("triage", path, *history, "--format", form)
            for path in (written / "run", ".")
            for form in FORMATS
        ),
        ("triage", written / "rerun", "--against", written / "run"),
        *(("history", *history, "--format", form) for form in ("text", "json", "html")),
        ("quarantine", *history),
        *(("explain", "job.log", "--format", form) for form in ("text", "json")),
        ("history", "--history", database),
        ("triage", database),
    ]
    for number, command in enumerate(commands):
        done = subprocess.run(
            [*QTEST, *command], cwd=project, env=environment(**PLANTED), capture_output=True, check=False
        )
        assert done.stdout or done.stderr
        assert (done.returncode == 2) == (database in command), done.stderr
        (written / f"{number}-{command[0]}.txt").write_bytes(done.stdout + done.stderr)
    return written


def test_no_byte_that_was_written_holds_a_piece_of_a_secret(folder):
    secrets = [*PLANTED.values(), PLANTED["NAMED"][::-1]]
    pieces = {
        piece.encode()
        for secret in secrets
        for piece in (secret[at : at + 10] for at in range(len(secret) - 9))
    }
    leaks = []
    for path in (path for path in folder.rglob("*") if path.is_file()):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        leaks += [(str(path.relative_to(folder)), piece) for piece in pieces if piece in content]
    assert leaks == []


def test_ids_that_differ_only_in_a_secret_keep_their_own_results(folder):
    report = json.loads((folder / "5-triage.txt").read_text())
    assert (report["tests"]["total"], report["tests"]["passed"]) == (8, 1)
    assert sum("test_ids" in (failure["test"] or "") for failure in report["failures"]) == 3
