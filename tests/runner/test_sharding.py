"""Shards cover a selection exactly, or the census says what they missed."""

import json
import re

import pytest

from tests.runner.project import passing

GENERATED = """
from parametrize import instantiate_parametrized_tests, parametrize

@pytest.fixture(params="ab")
def letter(request): pass

@instantiate_parametrized_tests
class TestGenerated:
    @parametrize("size", range(10))
    def test_plain(self, size): pass

    @parametrize("size", range(5))
    def test_further(self, size, letter): pass
"""


def shards(project, count, *arguments, **options):
    return [
        project.run("--shard", f"{index}/{count}", *arguments, **options) for index in range(1, count + 1)
    ]


def plan(project, count, *arguments):
    done = project.qtest("plan", "--shards", str(count), "--out", "plan.json", *arguments, ".")
    assert done.returncode == 0, done.stderr
    return json.loads((project.root / "plan.json").read_text())["shards"], done.stderr


def collected(done):
    return re.findall(r"^test_\w+\.py::.*", done.stdout, re.M)


@pytest.mark.parametrize("arguments", [(), ("--plan", "plan.json")], ids=["hash", "plan"])
def test_shards_that_were_started_separately_merge_into_the_whole(project, arguments):
    project.write(passing(20) + GENERATED)
    plan(project, 3)
    runs = shards(project, 3, *arguments)
    assert [run.code for run in runs] == [0, 0, 0]
    assert sum(run.passed for run in runs) == 40 and all(run.passed for run in runs)
    whole = project.triage(*runs)
    assert (whole.code, whole.passed) == (0, 40)
    partial = project.triage(*runs[:2])
    assert (partial.code, set(partial.verdicts.values())) == (1, {"missing"})
    assert len(partial.failures) == (runs[2].passed if arguments else 1)


def test_plain_pytest_takes_the_same_shard_of_the_final_selection(project):
    project.write(passing(20) + GENERATED)
    project.write(
        """
        @pytest.hookimpl(trylast=True)
        def pytest_collection_modifyitems(items): items[:] = [item for item in items if "_3" not in item.name]
    """,
        "conftest.py",
    )
    select = ("--collect-only", "-q", "-k", "not 4")
    parts = [collected(project.pytest(*select, f"--qtest-shard={index}/2")) for index in (1, 2)]
    assert sorted(parts[0] + parts[1]) == sorted(collected(project.pytest(*select)))
    assert project.run("--shard", "2/2", "-k", "not 4", "-n2").results.expected == set(parts[1])


def test_empty_shard_passes_and_an_empty_selection_does_not(project):
    project.write(passing(1))
    runs = shards(project, 2)
    assert sorted((run.code, run.passed) for run in runs) == [(0, 0), (0, 1)]
    empty = 1 if runs[0].passed == 0 else 2
    assert project.pytest(f"--qtest-shard={empty}/2").returncode == 0
    assert project.pytest(f"--qtest-shard={empty}/2", "-n1").returncode == 0
    assert project.pytest("--qtest-shard=1/2", "-k", "typo").returncode == 5
    assert project.run("--shard", "1/2", "-k", "typo").code == 1


@pytest.mark.parametrize("value", ["str(number)", "(str(number), None)"], ids=["strings", "tuples"])
def test_every_value_of_a_set_runs_once_whatever_each_hosts_hash_seed(project, value):
    project.write(f"""
        @pytest.mark.parametrize("value", {{{value} for number in range(40)}})
        def test_value(value):
            with open("values", "a") as file: print(value, file=file)
    """)
    runs = [project.run("--shard", f"{index}/2", f"-n{index}", PYTHONHASHSEED=str(index)) for index in (1, 2)]
    values = (project.root / "values").read_text().splitlines()
    assert (project.triage(*runs).code, len(values), len(set(values))) == (0, 40, 40)


def test_host_that_collects_one_test_fewer_is_caught(project):
    project.write(passing(10) + "if not os.environ.get('SMALL'):\n    def test_optional(): pass")
    runs = [project.run("--shard", "1/2", SMALL="1"), project.run("--shard", "2/2")]
    assert project.triage(*runs).verdicts == {None: "missing"}


def test_hosts_with_two_versions_of_the_plan_are_caught(project):
    project.write(passing(6))
    planned, _ = plan(project, 2)
    (project.root / "other.json").write_text(json.dumps({"schema": 1, "shards": planned[::-1]}))
    runs = [
        project.run("--shard", "1/2", "--plan", "plan.json"),
        project.run("--shard", "2/2", "--plan", "other.json"),
    ]
    assert project.triage(*runs).verdicts == {None: "missing"}


def test_stale_plan_fails_and_the_new_test_still_runs(project):
    project.write(passing(4) + "def test_removed(): pass")
    plan(project, 2)
    project.write(passing(4) + "def test_added(): nth_time('added')")
    whole = project.triage(*shards(project, 2, "--plan", "plan.json", paths=()))
    assert (whole.code, whole.verdicts["test_removed"], project.count("added")) == (1, "missing", 1)
    plain = project.pytest("--qtest-shard=1/2", "--qtest-plan=plan.json")
    assert plain.returncode != 0 and "collected but not planned" in plain.stdout


def test_plan_survives_a_file_that_crashes_on_import(project):
    project.write("segfault()", "test_crash.py")
    project.write(passing(2))
    planned, warnings = plan(project, 3)
    assert sorted(map(len, planned)) == [0, 1, 1] and "test_crash.py: Crashed" in warnings


def record(project, config, seconds, name="test_it"):
    """A trunk run from another CI system, in which these tests took so long."""
    folder = project.root / ".runs" / config
    folder.mkdir(parents=True)
    cases = "".join(
        f'<testcase classname="{name}" name="{test}" time="{time}"/>' for test, time in seconds.items()
    )
    (folder / "junit.xml").write_text(f'<testsuite name="pytest">{cases}</testsuite>')
    job = {"name": config, "conclusion": "success", "junit": ["junit.xml"]}
    (folder / "run.json").write_text(json.dumps({"id": config, "commit": "abc", "jobs": [job]}))
    assert project.qtest("record", folder, "--history", ".history").returncode == 0


def test_durations_are_those_of_the_config_and_a_history_that_does_not_match_is_pointed_out(project):
    project.write(passing(4))
    quick = {f"test_ok_{number}": 1 for number in range(4)}
    record(project, "cpu", quick | {"test_ok_0": 100})
    record(project, "gpu", quick | {"test_ok_3": 100})
    record(project, "moved", quick, name="old.root.test_it")
    assert ["test_it.py::test_ok_3"] in plan(project, 2, "--history", ".history", "--config", "gpu")[0]
    planned, warnings = plan(project, 2, "--history", ".history")
    assert ["test_it.py::test_ok_0"] in planned and "the durations are those of cpu" in warnings
    _, warnings = plan(project, 2, "--history", ".history", "--config", "moved")
    assert "only 0 of 4 tests" in warnings and "old/root/test_it.py::test_ok_0" in warnings


def test_measured_setup_keeps_a_files_tests_together(project):
    for name in ("test_a.py", "test_b.py"):
        project.write(
            "@pytest.fixture(scope='module', autouse=True)\ndef model(): time.sleep(1)" + passing(6), name
        )
    run = project.run()
    assert min(run.results.setup.values()) >= 1 > max(run.results.passed.values())
    project.qtest("record", run.folder, "--history", ".history")
    planned, _ = plan(project, 2, "--history", ".history")
    assert [len({test.partition("::")[0] for test in tests}) for tests in planned] == [1, 1]


def test_recent_failures_and_changed_files_go_first_on_request(project):
    (project.root / ".gitignore").write_text(".*\n__pycache__\n")
    project.write(passing(2) + "def test_failing(): assert 0", "test_a.py")
    project.write(passing(1), "test_z.py")
    project.commit()
    project.qtest("record", project.run().folder, "--history", ".history")
    project.write(passing(2), "test_z.py")
    run = project.run("--history", ".history", "--suspects-first", "--extra-budget=0")
    events = map(json.loads, (run.folder / "journal.jsonl").read_text().splitlines())
    assert [event["test"] for event in events if event["event"] == "started"] == [
        "test_a.py::test_failing",
        "test_z.py::test_ok_0",
        "test_z.py::test_ok_1",
        "test_a.py::test_ok_0",
        "test_a.py::test_ok_1",
    ]
    assert (run.code, run.verdicts) == (0, {"test_failing": "broken_trunk"})
