"""One decorator for functions, plain classes and TestCases, beside pytest's own features."""

import pytest

from tests.parametrize.project import passed


def test_fixtures_reach_every_kind_of_test(project):
    project.tests("""
        @pytest.fixture
        def ten():
            return 10

        @parametrize("x", [1, 2])
        def test_function(ten, x):
            assert ten + x in (11, 12)

        class TestPlain:
            @parametrize("x", [1, 2])
            def test_method(self, x, ten):
                assert ten + x in (11, 12)

            @staticmethod
            @parametrize("x", [1])
            def test_static(x, ten):
                assert ten + x == 11

            @parametrize("x", [1])
            @classmethod
            def test_class(cls, x, ten):
                assert (cls, ten + x) == (TestPlain, 11)

        class TestUnit(unittest.IsolatedAsyncioTestCase):
            @parametrize("x", [1])
            def test_method(self, x, ten):
                self.assertEqual(ten + x, 11)

            @parametrize("x", [1])
            async def test_async(self, ten, x):
                self.assertEqual(ten + x, 11)
    """)
    assert project.pytest().outcomes == passed(
        *("test_function_x_1", "test_function_x_2", "TestPlain.test_method_x_1", "TestPlain.test_method_x_2"),
        *("TestPlain.test_static_x_1", "TestPlain.test_class_x_1"),
        *("TestUnit.test_method_x_1", "TestUnit.test_async_x_1"),
    )


def test_pytest_goes_on_to_parametrize_each_case(project):
    project.tests("""
        @pytest.fixture(params=["a", "b"])
        def letter(request):
            return request.param

        @parametrize("x", [1, 2])
        def test_fixture(x, letter):
            pass

        @pytest.mark.parametrize("y", [3])
        @parametrize("x", [1, 2])
        def test_mark(x, y):
            assert y == 3
    """)
    fixture = [f"test_fixture_x_{x}[{letter}]" for x in (1, 2) for letter in "ab"]
    assert project.pytest().outcomes == passed(*fixture, "test_mark_x_1[3]", "test_mark_x_2[3]")
    assert project.pytest("test_it.py::test_fixture_x_2[b]").outcomes == passed("test_fixture_x_2[b]")


def test_marks_of_both_runners_work_on_functions(project):
    project.tests("""
        @pytest.fixture
        def broken():
            raise RuntimeError

        @parametrize("x", [
            0,
            subtest(1, decorators=[unittest.expectedFailure]),
            subtest(0, name="unexpected", decorators=[unittest.expectedFailure]),
            subtest(2, decorators=[unittest.skip("no")]),
            pytest.param(3, id="param", marks=pytest.mark.xfail),
            subtest(0, name="uses", decorators=[pytest.mark.usefixtures("broken")]),
            subtest(0, name="last"),
        ])
        def test_f(x):
            assert x == 0
    """)
    assert project.pytest().outcomes == {
        **passed("test_f_x_0", "test_f_last"),
        "test_f_x_1": "xfailed",
        "test_f_unexpected": "failed",
        "test_f_x_2": "skipped",
        "test_f_param": "xfailed",
        "test_f_uses": "failed",
    }


@pytest.mark.parametrize("options", [[], ["-p", "no:asyncio"], ["--asyncio-mode=auto"]], ids=str)
def test_async_functions_run_with_or_without_a_plugin(project, options):
    project.tests("""
        @parametrize("x", [0, 1])
        async def test_bare(x):
            assert x

        @pytest.mark.asyncio
        @parametrize("x", [0, 1])
        async def test_marked(x):
            assert x
    """)
    assert project.pytest(*options).outcomes == {
        **passed("test_bare_x_1", "test_marked_x_1"),
        "test_bare_x_0": "failed",
        "test_marked_x_0": "failed",
    }


def test_hypothesis_draws_the_other_arguments(project):
    project.tests("""
        from hypothesis import given, settings, strategies

        class TestIt(unittest.TestCase):
            @parametrize("x", [0, 1])
            @settings(max_examples=3, deadline=None)
            @given(y=strategies.integers(1, 9))
            def test_f(self, x, y):
                assert y > 0 and x in (0, 1)
    """)
    assert project.pytest().outcomes == passed("TestIt.test_f_x_0", "TestIt.test_f_x_1")


def test_a_failure_shows_the_test_and_none_of_our_frames(project):
    output = project.tests("@parametrize('x', [41])\ndef test_f(x):\n    assert x == 42\n").pytest().output
    assert "assert 41 == 42" in output
    assert "wrapping.py" not in output
