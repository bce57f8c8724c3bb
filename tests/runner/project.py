"""A tiny pytest project on disk, and the real commands run in it."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

from qtest.triage.readers.journal import read_journal

QTEST = (sys.executable, "-m", "qtest")
PYTEST = (sys.executable, "-m", "pytest", "-pqtest")
BIN = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
"""A PATH on which ``qtest``, ``pytest`` and ``python`` are ours."""
PATIENCE = 300

PRELUDE = '''
import ctypes, os, signal, subprocess, sys, time, unittest
from pathlib import Path
import pytest

def segfault():
    ctypes.string_at(0)

def hang_holding_the_gil():
    ctypes.PyDLL(None).sleep(600)

def nth_time(name):
    """Counts calls across processes, from 1. It stands for chance, so it counts outside the project."""
    with open(f"../{name}.count", "a") as file:
        file.write("x")
        return file.tell()
'''
FLAKE = "def test_flake(): assert nth_time('flake') > 1\n"


def environment(**extra):
    """Without the settings of the CI job and pytest run around us. xdist is the only other plugin."""
    inherited = ("GITHUB_", "PYTEST_", "GIT_", "CI", "BUILD", "JENKINS_", "PYTHONHASHSEED", "PYTHONDONTWRITE")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(inherited)}
    return kept | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": "-pxdist"} | extra


def wait_until(condition):
    end = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < end, "waited in vain"
        time.sleep(0.05)


def is_alive(pid):
    """A zombie is not: it only waits for an init process that a container may lack."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


@dataclass
class Judged:
    """The JSON report of ``qtest run`` or ``qtest triage``."""

    process: subprocess.CompletedProcess
    folder: Path | None = None

    @property
    def code(self):
        return self.process.returncode

    @property
    def report(self):
        assert self.process.stdout, self.process.stderr
        return json.loads(self.process.stdout)

    @property
    def failures(self):
        """By the last part of the id; a job's own failure is under ``None``."""
        return {each["test"] and each["test"].rpartition("::")[2]: each for each in self.report["failures"]}

    @property
    def verdicts(self):
        return {name: failure["verdict"] for name, failure in self.failures.items()}

    @property
    def passed(self):
        return self.report["tests"]["passed"]

    @property
    def results(self):
        return read_journal(self.folder / "journal.jsonl")

    def tries(self, name):
        results = self.results
        (test,) = [test for test in (*results.passed, *results.tries) if test.rpartition("::")[2] == name]
        return results.tries_of(test)

    def outcomes(self, name):
        return [attempt.outcome for attempt in self.tries(name)]


class Project:
    def __init__(self, root):
        self.root = root
        self._runs = 0
        root.mkdir()
        (root / "pytest.ini").touch()

    def write(self, source, name="test_it.py"):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(PRELUDE + dedent(source), "utf-8")

    def count(self, name):
        """How often ``nth_time(name)`` was called."""
        path = self.root.parent / f"{name}.count"
        return path.stat().st_size if path.exists() else 0

    def call(self, *command, **variables):
        return subprocess.run(
            command,
            cwd=self.root,
            env=environment(**variables),
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )

    def qtest(self, *arguments, **variables):
        return self.call(*QTEST, *arguments, **variables)

    def pytest(self, *arguments, **variables):
        return self.call(*PYTEST, *arguments, **variables)

    def run(self, *arguments, retries=0, paths=(".",), **variables):
        self._runs += 1
        folder = self.root / ".runs" / str(self._runs)
        options = ("--out", folder, "--format", "json", "--retries", str(retries))
        return Judged(self.qtest("run", *options, *arguments, *paths, **variables), folder)

    def triage(self, *runs):
        return Judged(
            self.qtest("triage", "--format", "json", *(getattr(run, "folder", run) for run in runs))
        )

    def git(self, *arguments):
        identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
        done = self.call("git", *identity, *arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def commit(self):
        """Commits everything, in a repository that is made on first use, and returns the hash."""
        self.git("init", "--quiet", "--initial-branch=main")
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", "Change")
        return self.git("rev-parse", "HEAD")


def passing(count, prefix="ok"):
    return "".join(f"\ndef test_{prefix}_{number}(): pass\n" for number in range(count))
