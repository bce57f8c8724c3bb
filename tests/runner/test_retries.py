"""Retries, their budget, and the search for polluters."""

import random
import sys

import pytest

from qtest.runner.experiments.bisection import Bisection, Erratic
from tests.runner.project import FLAKE, passing

STATE = "state = set()\n"
POLLUTER = "def test_polluter(): state.add('a')\n"
VICTIM = "def test_victim(): assert 'a' not in state\n"


def polluters(run):
    return {
        test.rpartition("::")[2]: [step.rpartition("::")[2] for step in steps]
        for test, steps in run.results.polluters.items()
    }


def test_flake_is_retried_by_default_in_a_fresh_process_and_confirmed_by_a_replay(project):
    project.write(
        passing(2)
        + "def test_flake():\n    Path(f'../pid-{os.getpid()}').touch()\n    assert nth_time('flake') > 1"
    )
    assert project.qtest("run", "--out", "run", ".").returncode == 0
    flake = project.triage("run").failures["test_flake"]
    assert (flake["verdict"], flake["confirmed"], flake["tries"]) == ("flaky", True, ["failed", "passed"])
    assert len(list(project.root.parent.glob("pid-*"))) == 3


def test_polluter_is_named_among_two_hundred_tests_in_few_sessions(project):
    project.write(STATE + passing(77) + POLLUTER + passing(122, "later") + VICTIM + FLAKE)
    run = project.run(retries=2)
    assert (run.code, run.verdicts) == (1, {"test_victim": "order_dependent", "test_flake": "flaky"})
    assert polluters(run) == {"test_victim": ["test_polluter"]}
    assert run.outcomes("test_victim") == ["failed", "passed"] and run.outcomes("test_polluter") == ["passed"]
    assert (run.folder / "pytest.log").read_text().count("[qtest] session") <= 16
    assert project.triage(run.folder / "junit.xml").verdicts["test_victim"] == "new"


def test_polluters_that_act_together_despite_a_plugin_that_reorders(project):
    project.write("def pytest_collection_modifyitems(items): items.reverse()", "conftest.py")
    project.write(
        STATE
        + "def test_victim(): assert len(state) < 2\n"
        + POLLUTER
        + passing(2)
        + "def test_second(): state.add('b')"
    )
    assert polluters(project.run(retries=1)) == {"test_victim": ["test_second", "test_polluter"]}


def test_polluter_that_fails_itself_on_a_worker_and_its_many_victims(project):
    victims = "@pytest.mark.parametrize('number', range(30))\ndef test_victim(number): assert not state"
    project.write(STATE + "def test_polluter(): state.add('a'); assert 0\n" + victims)
    run = project.run("-n1", retries=1)
    assert run.verdicts.pop("test_polluter") == "new"
    assert polluters(run) == {f"test_victim[{number}]": ["test_polluter"] for number in range(30)}


def test_import_of_another_file_can_be_the_polluter(project):
    project.write("def test_victim(): assert 'POLLUTED' not in os.environ", "test_a.py")
    project.write("os.environ['POLLUTED'] = '1'" + passing(1), "test_z.py")
    assert polluters(project.run(retries=1)) == {"test_victim": ["test_z.py"]}


def test_failure_that_needs_a_worker_is_not_excused_by_a_pass_without_one(project):
    project.write("def pytest_configure_node(node): assert node.config.option.numprocesses", "conftest.py")
    project.write("def test_it(worker_id): assert worker_id == 'master'")
    assert project.run("-n2", retries=1).verdicts == {"test_it": "new"}


def test_test_that_passes_only_in_company_is_not_a_confirmed_flake(project):
    helpers = (
        "@pytest.mark.parametrize('number', range(9))\ndef test_helper(number): state.add(number); assert 0"
    )
    project.write(STATE + "def test_needy(): assert len(state)\n" + helpers)
    needy = project.run(retries=1).failures["test_needy"]
    assert (needy["tries"], needy["confirmed"]) == (["failed", "passed"], False)


def test_mass_failure_is_not_retried_in_full_but_the_flake_in_it_is(project):
    project.write(
        "@pytest.mark.parametrize('number', range(100))\ndef test_broken(number): nth_time('broken'); 1 / 0\n"
        + FLAKE
    )
    run = project.run(retries=2)
    assert project.count("broken") <= 100 + 20 + 100  # The first pass, the retries, and the flake's replay.
    assert sum(len(tries) - 1 for tries in run.results.tries.values()) <= 21
    assert (run.verdicts["test_flake"], run.verdicts["test_broken[99]"]) == ("flaky", "new")
    assert "could not be retried within the budget" in run.process.stderr


def test_retries_go_on_while_triage_asks_for_more_unless_their_number_was_given(project):
    project.write("def test_it(): nth_time('it'); assert 0")
    advised = (
        "import qtest.runner.experiments.advice as advice, qtest.cli as cli;"
        "advice.further_retries = lambda *asked: [t for t, own in asked[-1].tries.items() if len(own) < 4];"
        "cli.main()"
    )
    project.call(sys.executable, "-c", advised, "run")
    assert project.count("it") == 4
    project.call(sys.executable, "-c", advised, "run", "--retries=1")
    assert project.count("it") == 4 + 2


def test_without_budget_for_retries_nothing_is_excused(project):
    project.write(FLAKE)
    run = project.run("--retry-budget", "0", retries=2)
    assert (run.code, run.verdicts, project.count("flake")) == (1, {"test_flake": "new"}, 1)


def test_without_budget_for_a_replay_a_victim_is_not_a_confirmed_flake(project):
    project.write(STATE + POLLUTER + VICTIM)
    run = project.run("--replay-budget", "0", retries=1)
    assert (run.code, run.failures["test_victim"]["confirmed"]) == (3, False)
    assert "replay" in run.failures["test_victim"]["reason"]


STEPS = tuple(f"step {number}" for number in range(200))


@pytest.mark.parametrize("seed", range(30))
def test_bisection_finds_exactly_the_steps_that_act_together(seed):
    rng = random.Random(seed)
    culprits = set(rng.sample(STEPS, 1 + seed % 3))
    runs = []

    def fails_after(steps):
        runs.append(steps)
        return culprits <= set(steps)

    assert set(Bisection(STEPS, fails_after, passed_alone=True).search()) == culprits
    assert len(runs) <= (13 if len(culprits) == 1 else 60)


def test_bisection_tries_a_suspect_first():
    runs = []
    bisection = Bisection(STEPS, lambda steps: runs.append(steps) or "step 9" in steps, passed_alone=True)
    assert (bisection.search(["step 9", "elsewhere"]), len(runs)) == (("step 9",), 5)


def test_bisection_seldom_blames_a_step_for_a_coin_toss():
    rng, blamed = random.Random(0), 0
    for _ in range(400):
        try:
            Bisection(STEPS, lambda steps: rng.random() < 0.5, passed_alone=True).search()
        except Erratic:
            continue
        blamed += 1
    assert blamed < 40
