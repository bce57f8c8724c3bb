"""Every way for a process to end is pinned on the right test, and all other tests still run."""

import sys

import pytest

from tests.runner.project import is_alive, passing, wait_until

DEATHS = """
def test_segfault(): segfault()
def test_abort():
    os.write(2, b"terminate called after throwing c10::Error")
    os.abort()
def test_killed(): os.kill(os.getpid(), signal.SIGKILL)
def test_terminated(): os.kill(os.getpid(), signal.SIGTERM)
def test_silent_exit(): os._exit(0)
def test_pytest_exit(): pytest.exit("enough", returncode=0)
def test_interrupt(): raise KeyboardInterrupt
"""
IN_PROCESS_AND_ON_WORKERS = pytest.mark.parametrize("workers", ["-n0", "-n2"])


@IN_PROCESS_AND_ON_WORKERS
def test_deaths_are_told_apart(project, workers):
    project.write(passing(3) + DEATHS + passing(3, "later"))
    run = project.run(workers)
    causes = {
        "test_segfault": "SIGSEGV",
        "test_abort": "SIGABRT",
        "test_killed": "SIGKILL",
        "test_terminated": "SIGTERM",
        "test_silent_exit": "exited with status 0",
        "test_pytest_exit": "Exit: enough",
        "test_interrupt": "KeyboardInterrupt",
    }
    assert (run.code, run.passed, run.verdicts) == (1, 6, dict.fromkeys(causes, "new"))
    for name, cause in causes.items():
        assert cause in run.failures[name]["headline"]
        assert run.outcomes(name) == ["crashed"]
    stack = run.tries("test_segfault")[0].errors[0].detail
    assert "in segfault" in stack and "in test_segfault" in stack and "pluggy" not in stack
    assert "c10::Error" in run.tries("test_abort")[0].output


@IN_PROCESS_AND_ON_WORKERS
def test_native_hang_is_a_timeout_with_its_stack(project, workers):
    project.write("def test_hang(): hang_holding_the_gil()" + passing(3))
    run = project.run("--timeout", "2", workers)
    assert (run.passed, run.verdicts) == (3, {"test_hang": "new"})
    (attempt,) = run.tries("test_hang")
    assert (attempt.outcome, attempt.errors[0].message) == ("timed_out", "Timeout: still running after 2 s")
    assert "in hang_holding_the_gil" in attempt.errors[0].detail


def test_hang_that_ignores_signals_is_killed(project):
    project.write("""
        def test_deaf():
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            time.sleep(600)

        def test_next(): pass
    """)
    run = project.run("--timeout", "2")
    assert (run.outcomes("test_deaf"), run.passed) == (["timed_out"], 1)


def test_marks_of_pytest_timeout_are_enforced_where_it_cannot(project):
    project.write("""
        @pytest.mark.timeout(1, method="signal")
        def test_native():
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])  # Or the sleep would end early.
            hang_holding_the_gil()

        @pytest.mark.timeout(1, method="thread")
        def test_thread(): time.sleep(600)

        @pytest.mark.timeout(200)
        def test_slow(): time.sleep(2.5)
    """)
    run = project.run("--timeout", "2", "-ptimeout")
    assert (run.passed, {name: failure["headline"] for name, failure in run.failures.items()}) == (
        1,
        {
            "test_native": "Timeout: still running after 3 s",
            "test_thread": "Timeout: still running after 1 s",
        },
    )


def test_deaths_in_fixtures_name_the_phase_and_keep_the_earlier_failure(project):
    project.write("""
        @pytest.fixture
        def bad_start(): segfault()

        @pytest.fixture
        def endless_end():
            yield
            hang_holding_the_gil()

        def test_setup(bad_start): pass
        def test_teardown(endless_end): assert 1 == 2
        def test_ok(): pass
    """)
    run = project.run("--timeout", "2")
    assert run.passed == 1
    assert [error.where for error in run.tries("test_setup")[0].errors] == ["setup"]
    errors = run.tries("test_teardown")[0].errors
    assert [(error.message[:7], error.where) for error in errors] == [
        ("Asserti", ""),
        ("Timeout", "teardown"),
    ]


@pytest.mark.parametrize("mode", ["load", "worksteal", "loadfile", "loadscope", "loadgroup"])
def test_one_segfault_loses_none_of_forty_in_any_xdist_mode(project, mode):
    project.write(passing(3) + "def test_crash(): nth_time('crash'); segfault()" + passing(36, "later"))
    run = project.run("-n2", "--dist", mode, "--max-worker-restart", "0")
    assert (run.passed, run.verdicts) == (39, {"test_crash": "new"})
    assert project.count("crash") == 1


def test_more_crashes_than_xdist_restarts_workers_for(project):
    project.write("""
        @pytest.mark.parametrize("number", range(40))
        def test_some(number):
            if number % 3 == 0: segfault()
    """)
    (project.root / "pytest.ini").write_text("[pytest]\naddopts = -n 2\n")
    run = project.run()
    assert (run.passed, run.verdicts) == (26, {f"test_some[{number}]": "new" for number in range(0, 40, 3)})


@IN_PROCESS_AND_ON_WORKERS
def test_files_that_cannot_be_collected_take_no_other_with_them(project, workers):
    project.write("import no_such_module", "test_a_import.py")
    project.write("segfault()", "test_b_crash.py")
    project.write("sys.exit(0)", "test_c_exit.py")
    project.write("def broken(:", "test_d_syntax.py")
    project.write("pytest.importorskip('no_such_module')", "test_e_skip.py")
    project.write("raise ValueError('bad conftest')", "sub/conftest.py")
    project.write(passing(2))
    run = project.run(workers)
    headlines = {name: failure["headline"] for name, failure in run.failures.items()}
    assert (run.passed, run.report["tests"]["skipped"]) == (2, 1)
    assert headlines.keys() == {
        "test_a_import.py",
        "test_b_crash.py",
        "test_c_exit.py",
        "test_d_syntax.py",
        "sub",
    }
    assert headlines["test_a_import.py"] == "ModuleNotFoundError: No module named 'no_such_module'"
    assert headlines["test_d_syntax.py"].startswith("SyntaxError")
    assert "SIGSEGV" in headlines["test_b_crash.py"] and "bad conftest" in headlines["sub"]
    assert len(run.tries("test_a_import.py")) == 1


def test_named_test_in_a_broken_file_does_not_stop_the_other_arguments(project):
    project.write("import no_such_module", "test_broken.py")
    project.write(passing(2))
    run = project.run(paths=["test_broken.py::test_one", "test_it.py"])
    assert (run.passed, run.verdicts) == (2, {"test_broken.py": "new"})


def test_hang_on_import(project):
    project.write("hang_holding_the_gil()", "test_hangs.py")
    project.write(passing(1))
    impatient = "import qtest.runner.session.monitor as m, qtest.cli as c; m.IMPORT_ALLOWANCE = 8; c.main()"
    done = project.call(sys.executable, "-c", impatient, "run", "--timeout", "2", ".")
    assert "Timeout: still running after 10 s" in done.stdout and "in hang_holding_the_gil" in done.stdout
    assert "1 passed, 1 failed" in done.stdout


@pytest.mark.parametrize(
    ("conftest", "cause"),
    [
        ("import no_such_module", "No module named 'no_such_module'"),
        ("segfault()", "SIGSEGV"),
        ("os._exit(0)", "exited with status 0"),
        ("def pytest_collection_modifyitems(): raise OSError('bad hook')", "bad hook"),
        ("import atexit; atexit.register(segfault)", "SIGSEGV"),
        ("def pytest_configure(): raise RuntimeError('no DATABASE')", "RuntimeError: no DATABASE"),
    ],
)
def test_failure_outside_any_test_fails_the_run(project, conftest, cause):
    project.write(conftest, "conftest.py")
    project.write(passing(1))
    run = project.run()
    assert run.code == 1
    assert cause in run.failures[None]["headline"]


def test_error_before_any_plugin_of_ours_is_shown_with_its_traceback(project):
    project.write("raise KeyError('HOME_DIR')", "early.py")
    project.write(passing(1))
    (error,) = project.run("-pearly").results.errors
    assert "KeyError: 'HOME_DIR'" in error.message and "early.py" in error.detail


def test_no_test_ends_the_run_by_closing_or_removing_what_it_needs(project, tmp_path):
    (tmp_path / "tmp").mkdir()
    project.write("""
        import resource, shutil, tempfile

        def test_removes(): shutil.rmtree(tempfile.gettempdir()); shutil.rmtree(".runs")
        def test_closes(): os.closerange(3, 1024)
        def test_limits(): resource.setrlimit(resource.RLIMIT_FSIZE, (1, 1))
        def test_last(): pass
    """)
    run = project.run(TMPDIR=str(tmp_path / "tmp"))
    assert (run.passed, run.verdicts) == (2, {"test_closes": "new", "test_limits": "new"})
    assert (run.folder / "junit.xml").exists()


@IN_PROCESS_AND_ON_WORKERS
def test_shared_fixture_that_kills_its_process_does_so_only_twice(project, workers):
    project.write("""
        @pytest.fixture(scope="session")
        def server(): nth_time("server"); segfault()

        @pytest.mark.parametrize("number", range(8))
        def test_served(server, number): pass
        def test_other(): pass
    """)
    run = project.run(workers, retries=2)
    assert (run.passed, len(run.failures)) == (1, 8)
    assert all("SIGSEGV" in failure["headline"] for failure in run.failures.values())
    assert project.count("server") <= (2 if workers == "-n0" else 4)  # Workers may be in it together.


def test_fixture_that_exits_pytest_stops_the_run_and_the_rest_is_missing(project):
    project.write("@pytest.fixture(autouse=True)\ndef database(): pytest.exit('no database')" + passing(3))
    assert project.run().verdicts == {
        "test_ok_0": "new",
        "test_ok_1": "missing",
        "test_ok_2": "missing",
        None: "unknown",
    }


def test_forked_children_neither_report_nor_outlive_the_run(project):
    project.write("""
        def test_child_returns_into_pytest():
            if pid := os.fork():
                os.waitpid(pid, 0)

        def test_child_crashes():
            if os.fork() == 0: segfault()
            os.wait()

        def test_leaves_a_child():
            Path("child").write_text(str(subprocess.Popen(["sleep", "600"]).pid))

        def test_exits(): nth_time("exits"); os._exit(3)
    """)
    run = project.run()
    assert (run.passed, run.verdicts, project.count("exits")) == (3, {"test_exits": "new"}, 1)
    assert run.tries("test_exits")[0].errors[0].detail == ""
    wait_until(lambda: not is_alive((project.root / "child").read_text()))


def test_xdist_deadlock_after_a_death_that_it_cannot_see(project):
    project.write("""
        def test_crash():
            if os.fork() == 0: time.sleep(600)  # Holds the worker's pipe open.
            segfault()
    """)
    project.write(passing(5), "test_later.py")
    run = project.run("-n2")
    assert (run.passed, run.verdicts) == (5, {"test_crash": "new"})
