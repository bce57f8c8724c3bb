"""However the supervisor ends, its folder triages, names what did not run, and no process is left."""

import os
import signal
import subprocess

import pytest

from tests.runner.project import PATIENCE, QTEST, environment, is_alive, passing, wait_until

STUCK = """
@pytest.fixture
def resource():
    yield
    Path("released").touch()

def test_stuck(resource):
    Path("pid.tmp").write_text(str(os.getpid()))
    os.rename("pid.tmp", "pid")
    {}
"""


def stop(project, number, body, *arguments):
    project.write(passing(2) + STUCK.format(body) + passing(2, "later"))
    command = [*QTEST, "run", "--out", "run", *arguments, "."]
    with subprocess.Popen(
        command, cwd=project.root, env=environment(), stdout=subprocess.DEVNULL
    ) as supervisor:
        wait_until((project.root / "pid").exists)
        os.kill(supervisor.pid, number)
        supervisor.wait(PATIENCE)
    wait_until(lambda: not is_alive((project.root / "pid").read_text()))
    return supervisor.returncode


@pytest.mark.parametrize(
    ("number", "workers"),
    [
        (signal.SIGINT, "-n1"),
        (signal.SIGTERM, "-n0"),
        (signal.SIGTERM, "-n1"),
        (signal.SIGKILL, "-n0"),
        (signal.SIGKILL, "-n1"),
    ],
)
def test_stopped_during_a_native_hang(project, number, workers):
    code = stop(project, number, "while True: hang_holding_the_gil()", workers)
    triage = project.triage("run")
    assert code == (-number if number == signal.SIGKILL else 1)
    assert (triage.code, triage.passed) == (1, 2)
    assert triage.verdicts == dict.fromkeys(["test_stuck", "test_later_0", "test_later_1"], "missing") | {
        None: "unknown"
    }
    assert "while it ran test_it.py::test_stuck" in str(triage.failures[None])


def test_interrupt_lets_fixtures_tear_down_and_writes_junit(project):
    stop(project, signal.SIGINT, "time.sleep(600)")
    assert (project.root / "released").exists()
    assert project.triage("run/junit.xml").failures.keys() >= {"test_stuck", "test_later_1"}


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
def test_full_disk_is_a_clear_error(project, workers):
    project.write("@pytest.mark.parametrize('number', range(500))\ndef test_many(number): pass")
    limited = 'ulimit -f 64; exec "$@"'
    done = project.call(
        "bash", "-c", limited, "-", *QTEST, "run", "--out", "run", workers, ".", PYTHONDONTWRITEBYTECODE="1"
    )
    assert done.returncode == 2
    assert "journal.jsonl: cannot be written" in done.stderr and "Traceback" not in done.stderr
    triage = project.triage("run")
    assert triage.passed > 0 and triage.verdicts["test_many[499]"] == "missing"
