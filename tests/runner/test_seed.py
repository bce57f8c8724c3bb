"""The nightly tier draws a fresh seed, and every process of a run uses it."""

import re

SUITE = """
    import pytest
    from qtest.generation import running

    @pytest.mark.parametrize("number", range(4))
    def test_seed(number):
        with open("../seeds.txt", "a") as file:
            print(running._state.seed, file=file)
        assert number
"""


def seeds_seen(project):
    path = project.root.parent / "seeds.txt"
    seeds = set(path.read_text().split())
    path.unlink()
    return seeds


def test_workers_share_the_printed_seed_and_the_next_run_has_another(project):
    project.write(SUITE)
    printed = []
    for options in (["-n2"], []):
        output = project.pytest("--qtest-tier=nightly", *options).stdout
        printed += re.findall(r"--qtest-seed=(\d+)", output)
        assert seeds_seen(project) == {printed[-1]}
    assert len(set(printed)) == 2


def test_retries_and_the_reproducing_command_keep_the_seed(project):
    project.write(SUITE)
    (failure,) = project.run("--qtest-tier", "nightly", retries=1).report["failures"]
    (seed,) = seeds_seen(project)
    assert failure["tries"] == ["failed", "failed"]
    assert f"--qtest-seed={seed} " in failure["reproduce"]
