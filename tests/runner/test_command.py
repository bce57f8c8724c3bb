"""``qtest run`` as users call it."""

import json
import os
import shlex
import shutil
import sys

import pytest

from qtest.runner.arguments import SUITES, Arguments
from tests.docs import ROOT, blocks
from tests.runner.project import BIN, QTEST, passing


def test_default_folder_and_progress_with_every_installed_plugin(project):
    project.write(passing(3))
    done = project.qtest("run", ".", "-khelp or ok", PYTEST_DISABLE_PLUGIN_AUTOLOAD="", PYTEST_ADDOPTS="")
    (folder,) = (project.root / "qtest-runs").glob("2*")
    assert done.returncode == 0 and "3 passed" in done.stdout
    assert folder.name in done.stderr and "[3/3] 3 passed" in done.stderr
    assert {path.name for path in folder.iterdir()} == {
        "run.json",
        "journal.jsonl",
        "junit.xml",
        "pytest.log",
        "report.html",
    }
    assert json.loads((folder / "run.json").read_text())["jobs"][0]["conclusion"] == "success"


def test_terminal_shows_what_pytest_users_rely_on(project):
    project.write(
        "def pytest_terminal_summary(terminalreporter): terminalreporter.line('PLUGIN')", "conftest.py"
    )
    project.write("""
        import logging, warnings

        def test_warns(): warnings.warn("WARNED")
        def test_diff():
            print("PRINTED"); logging.error("LOGGED")
            assert {"a": 1, "b": [1, 2, 3], "c": "x"} == {"a": 1, "b": [1, 2, 4], "c": "y"}
    """)
    done = project.qtest("run", "--retries=0", "-v", "--durations=0", "--color=yes", "--capture=tee-sys")
    for text in ("PLUGIN", "UserWarning: WARNED", "slowest durations", "| PRINTED", "LOGGED", "{'c': 'y'}"):
        assert text in done.stdout
    assert "= FAILURES =" not in done.stdout
    assert "PASSED test_it.py::test_warns" in done.stderr and "PRINTED" in done.stderr


def test_debugger_is_handed_to_pytest(project):
    project.write("def test_it(): answer = 6 * 7; assert 0")
    done = project.call("sh", "-c", 'echo "p answer" | "$@"', "-", *QTEST, "run", "--out", "run", "--pdb")
    assert "(Pdb) 42" in done.stdout and not (project.root / "run").exists()


def test_history_that_does_not_answer_costs_no_report(project, tmp_path):
    pytest.importorskip("psycopg")
    project.write(passing(1))
    run = project.run("--history", f"postgresql:///history?host={tmp_path}")
    assert run.passed == 1 and "history could not be read" in str(run.report["notes"])


def test_folder_that_holds_a_run_is_left_alone(project):
    project.write(passing(1))
    first = project.run()
    before = {path: path.read_bytes() for path in first.folder.iterdir()}
    second = project.qtest("run", "--out", first.folder, ".")
    assert second.returncode == 2 and "already holds run.json" in second.stderr
    assert {path: path.read_bytes() for path in first.folder.iterdir()} == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--shard 0/2 .", "must be I/N"),
        ("--shard three .", "must be I/N"),
        ("--shard 1/3 --plan plan.json .", "the plan has 2 shards"),
        ("--plan plan.json .", "say which to run"),
        ("--plan absent.json .", "absent.json"),
        ("tets", "not found: tets"),
        ("--no-such-option .", "--no-such-option"),
    ],
)
def test_wrong_usage(project, arguments, message):
    project.write(passing(1))
    (project.root / "plan.json").write_text('{"schema": 1, "shards": [[], []]}')
    done = project.qtest("run", "--out", "run", *arguments.split())
    assert not (project.root / "run").exists()
    assert done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr


def test_run_without_a_test_never_passes(project):
    project.write("pytest.importorskip('no_such_module')")
    assert project.run().code == 1
    assert project.qtest("plan", "--shards", "2", "--out", "plan.json", ".").returncode == 2


@pytest.mark.parametrize("arguments", [("-x",), ("--maxfail=1", "-n1")])
def test_maxfail_counts_crashes_and_the_rest_is_missing(project, arguments):
    project.write("def test_crash(): segfault()" + passing(2))
    verdicts = project.run(*arguments).verdicts
    assert (verdicts["test_crash"], verdicts["test_ok_1"]) == ("new", "missing")


def test_crash_is_survived_without_xdist_and_with_last_failed(project):
    project.write(
        "def test_crash():\n    if nth_time('crash') > 1: segfault()\n    assert 0\ndef test_fail(): assert 0"
        + passing(2)
    )
    project.pytest()
    run = project.run("-p", "no:xdist", "--lf", PYTEST_ADDOPTS="")
    assert (run.passed, run.outcomes("test_crash"), run.outcomes("test_fail")) == (0, ["crashed"], ["failed"])


def test_printed_command_reproduces_the_failure_from_another_folder(project):
    project.write("def pytest_addoption(parser): parser.addoption('--data')", "inner/conftest.py")
    project.write(
        "def test_size(request): assert request.config.option.data != 'inner'", "inner/test_size.py"
    )
    (project.root / "inner" / "pytest.ini").touch()
    command = project.run("--data", "inner", "-n", "1", paths=["inner"]).failures["test_size"]["reproduce"]
    assert shlex.split(command)[-3:] == ["--data", "inner", "inner/test_size.py::test_size"]
    assert "assert 'inner' != 'inner'" in project.call("sh", "-c", command, PATH=BIN).stdout


@pytest.mark.parametrize(
    ("words", "paths"),
    [
        ("-k suites -x", []),
        ("--qtest-tier nightly -n 2 --ignore docs --cov=qtest", []),
        ("-q tets", ["tets"]),
        ("--strict-markers docs --size 3 a.py::test_it", ["docs", "a.py::test_it"]),
        ("--pyargs package", ["package"]),
    ],
)
def test_paths_are_told_from_option_values(monkeypatch, words, paths):
    monkeypatch.chdir(ROOT)
    assert Arguments(tuple(words.split())).paths == paths


def test_only_whole_suites_get_workers_by_default(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(8), raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    selections = (SUITES, SUITES / "conftest.py", f"{SUITES}/conftest.py::test", ROOT / "tests")
    assert [Arguments((str(path),)).default_workers() for path in selections] == [8, 1, 1, 1]


def test_suites_are_found_from_any_folder_that_has_none_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert Arguments(("suites", "-k", "linear")).with_suites().words[-3:] == (str(SUITES), "-k", "linear")
    (tmp_path / "suites").mkdir()
    assert Arguments(("suites",)).with_suites().words == ("suites",)


def test_no_path_without_torch_says_what_to_install(project):
    without_torch = "import sys; sys.modules['torch'] = None; import qtest.cli; qtest.cli.main()"
    done = project.call(sys.executable, "-c", without_torch, "run")
    assert done.returncode == 2 and "qtest[torch]" in done.stderr


BROKEN_KERNEL = """
import torch

real = torch.library.get_kernel("aten::quantize_per_tensor", "CPU")

def one_step_off_on_qnnpack(keys, values, scale, zero_point, dtype):
    if torch.backends.quantized.engine == "qnnpack":
        values = values + scale
    return real.call_boxed(keys, values, scale, zero_point, dtype)

library = torch.library.Library("aten", "IMPL")
library.impl("quantize_per_tensor", one_step_off_on_qnnpack, "CPU", with_keyset=True)
"""


def test_installed_suites_triage_a_broken_kernel(project, tmp_path):
    site = tmp_path / "site-packages"
    for package in ("qtest", "suites"):
        shutil.copytree(ROOT / package, site / package, ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "conftest.py").write_text("raise SystemExit('not ours')")
    project.write(BROKEN_KERNEL, "broken_kernel.py")
    selection = ("-k", "test_values_aten_quantize_per_tensor", "suites/ops/test_quantize.py")
    run = project.run("-pbroken_kernel", *selection, paths=(), PYTHONPATH=str(site))
    failure = run.failures["test_values_aten_quantize_per_tensor_qnnpack"]
    test = "suites/ops/test_quantize.py::TestQuantize::test_values_aten_quantize_per_tensor_qnnpack"
    assert (run.code, failure["test"], failure["verdict"]) == (1, test, "new")
    assert all(name.endswith("_qnnpack") for name in run.failures)
    assert run.passed > 3 and failure["reproduce"].endswith(f"{site}/qtest/{test}")


def test_examples_of_the_manual(project):
    project.write(passing(6), "tests/test_it.py")
    done = project.call(
        "sh", "-ec", "".join(blocks("docs/running.md", "sh")), PATH=BIN, PYTEST_ADDOPTS="-pxdist -pqtest"
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "6 tests in 2 shards" in done.stdout and done.stdout.count(": recorded") == 1
