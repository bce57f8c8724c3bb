"""xdist workers behind ``--tx``, on socket servers of our own on loopback."""

import socket
import subprocess
import sys

import pytest

from tests.runner.project import environment, passing

SERVER = """
import execnet.script.socketserver as server
from execnet.gateway_base import get_execmodel
server.execmodel = get_execmodel("thread")
listener = server.bind_and_listen(("127.0.0.1", 0), server.execmodel)
print(listener.getsockname()[1], flush=True)
import os; os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
server.startserver(listener, loop=True)
"""


@pytest.fixture
def host(project):
    """The spec of a host on which ``HOST`` is set."""
    variables = environment(HOST="remote")
    command = [sys.executable, "-c", SERVER]
    with subprocess.Popen(command, cwd=project.root, env=variables, stdout=subprocess.PIPE) as server:
        yield f"socket=127.0.0.1:{int(server.stdout.readline())}"
        server.kill()


def test_socket_worker_runs_a_planned_shard_of_its_own_copy(project, host, tmp_path):
    project.write(
        "@pytest.mark.parametrize('number', range(6))\ndef test_there(number): assert os.environ['HOST']"
    )
    project.qtest("plan", "--shards", "2", "--out", "plan.json", project.root)
    remote = ("--tx", f"{host}//chdir={tmp_path / 'copy'}", f"--rsyncdir={project.root}")
    run = project.run("--plan", "plan.json", "--shard", "1/2", *remote, paths=())
    assert (run.code, run.passed) == (0, 3)


def test_remote_crash_hang_and_flake_are_pinned_and_retried_there(project, host):
    project.write(
        passing(2)
        + """
def test_crash(): segfault()
def test_hang(): hang_holding_the_gil()
def test_flake(): assert nth_time("flake") > 1
def test_only_fails_there(): assert "HOST" not in os.environ
"""
    )
    run = project.run(
        "--timeout", "2", "-d", "--px", f"id=host//{host}", "--tx", "2*popen//via=host", retries=1
    )
    assert (run.passed, run.verdicts.pop("test_flake")) == (2, "flaky")
    assert run.outcomes("test_crash") == ["crashed"] * 2 and run.outcomes("test_hang") == ["timed_out"] * 2
    assert run.outcomes("test_only_fails_there") == ["failed"] * 2
    assert "in hang_holding_the_gil" in run.tries("test_hang")[0].errors[0].detail


def test_unreachable_host_fails_the_run(project):
    project.write(passing(1))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        run = project.run("-d", "--tx", f"socket=127.0.0.1:{deaf.getsockname()[1]}")
    assert run.code != 0 and "refused" in run.failures[None]["headline"]
