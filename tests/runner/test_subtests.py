"""Each failed subtest is an error of its test's try. Before pytest 9, subtests need a plugin."""

import pytest
from junitparser import JUnitXml

SUITE = """
def test_subtests(subtests):
    for size in range(3):
        with subtests.test("shape", size=size):
            if size == 2: pytest.skip()
            assert size
def test_skipped_subtest(subtests):
    with subtests.test(): pytest.skip()
def test_flaky_subtest(subtests):
    with subtests.test(): assert nth_time("subtest") > 1

class TestCase(unittest.TestCase):
    def test_sub_test(self):
        for size in range(3):
            with self.subTest(size=size): self.assertEqual(size, 1)
    def test_flaky_sub_test(self):
        with self.subTest(): self.assertGreater(nth_time("sub"), 1)
"""


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="pytest has no subtests of its own")
def test_subtests_are_named_in_the_journal_and_in_junit(project):
    project.write(SUITE)
    run = project.run("--replay-budget=0", retries=1)
    assert run.outcomes("test_skipped_subtest") == ["passed"]
    assert run.outcomes("test_flaky_subtest") == run.outcomes("test_flaky_sub_test") == ["failed", "passed"]
    assert [(error.message, error.where) for error in run.tries("test_subtests")[0].errors] == [
        ("AssertionError: assert 0", "[shape] (size=0)")
    ]
    assert [error.where for error in run.tries("test_sub_test")[0].errors] == ["(size=0)", "(size=2)"]

    (suite,) = JUnitXml.fromfile(str(run.folder / "junit.xml"))
    cases = {case.name: case for case in suite}
    assert [failure.message[-9:] for failure in cases["test_sub_test"].result] == ["(size=0))", "(size=2))"]
    outcomes = {each.get("name"): each.get("value") for each in cases["test_subtests"]._elem.iter("property")}
    assert [outcomes[f"subtest [shape] (size={size})"] for size in range(3)] == [
        "failed",
        "passed",
        "skipped",
    ]
