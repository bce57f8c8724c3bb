"""A tiny project in a folder, run by real pytest and unittest processes."""

import os
import re
import subprocess
import sys
import textwrap
from dataclasses import dataclass, field
from xml.etree import ElementTree

HEADER = """\
import unittest
import pytest
from parametrize import decorateIf, instantiate_parametrized_tests, parametrize, reparametrize, subtest
"""
UNITTEST_OUTCOMES = {
    "ok": "passed",
    "FAIL": "failed",
    "ERROR": "failed",
    "unexpected success": "failed",
    "skipped": "skipped",
    "expected failure": "xfailed",
}


@dataclass
class Result:
    """``outcomes`` and ``properties`` are by ``Class.name``, or by name for a function."""

    code: int
    output: str
    outcomes: dict = field(default_factory=dict)
    properties: dict = field(default_factory=dict)


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.write("pytest.ini", "[pytest]\nasyncio_default_fixture_loop_scope = function\n")

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), "utf-8")
        return self

    def tests(self, text, name="test_it.py"):
        """Writes a test module that has imported ``unittest``, ``pytest`` and all of ``parametrize``."""
        return self.write(name, HEADER + textwrap.dedent(text))

    def python(self, *args, **environment):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
        done = subprocess.run(
            [sys.executable, *args],
            cwd=self.folder,
            env=inherited | {"COLUMNS": "300"} | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=600,
        )
        return Result(done.returncode, done.stdout)

    def pytest(self, *args, **environment):
        report = self.folder / "junit.xml"
        report.unlink(missing_ok=True)
        result = self.python("-m", "pytest", f"--junitxml={report}", "-ra", *args, **environment)
        for case in ElementTree.parse(report).iter("testcase") if report.exists() else ():
            if case.find("error[@message='collection failure']") is not None:
                continue
            classes = [part for part in case.get("classname").split(".") if part.startswith("Test")]
            name = ".".join([*classes, case.get("name")])
            assert name not in result.outcomes, f"{name} was reported twice"
            result.outcomes[name] = _junit_outcome(case)
            result.properties[name] = {p.get("name"): p.get("value") for p in case.iter("property")}
        return result

    def unittest(self, *args, **environment):
        result = self.python("-W", "ignore", "-m", "unittest", "-v", *args, **environment)
        line = rf"\(\w+\.(Test.*)\) \.\.\. ({'|'.join(UNITTEST_OUTCOMES)})"
        result.outcomes = {name: UNITTEST_OUTCOMES[word] for name, word in re.findall(line, result.output)}
        return result

    def run(self, runner):
        """All tests, under ``pytest``, ``xdist`` or ``unittest``."""
        return self.unittest() if runner == "unittest" else self.pytest(*["-n2"] * (runner == "xdist"))


def passed(*names):
    return dict.fromkeys(names, "passed")


def _junit_outcome(case):
    if (skip := case.find("skipped")) is not None:
        return "xfailed" if skip.get("type") == "pytest.xfail" else "skipped"
    return "passed" if case.find("failure") is None and case.find("error") is None else "failed"
