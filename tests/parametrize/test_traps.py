"""Ways in which other generators lose or hide tests, each under the real runners."""

import pytest

from tests.parametrize.project import passed

RUNNERS = pytest.mark.parametrize("runner", ["pytest", "unittest"])


@pytest.mark.parametrize("runner", ["pytest", "xdist", "unittest"])
def test_decorators_stay_with_their_case(project, runner):
    project.tests("""
        @instantiate_parametrized_tests
        class TestIt(unittest.TestCase):
            @parametrize("x", [0, 1, 2])
            @decorateIf(unittest.expectedFailure, lambda given: given["x"] == 1)
            def test_below(self, x):
                assert x == 0

            @parametrize("x", [0, 1])
            @parametrize("y", [subtest(0, decorators=[unittest.skip("no")]), 1])
            def test_stacked(self, x, y):
                assert x == 0
    """)
    assert project.run(runner).outcomes == {
        "TestIt.test_below_x_0": "passed",
        "TestIt.test_below_x_1": "xfailed",
        "TestIt.test_below_x_2": "failed",
        "TestIt.test_stacked_x_0_y_0": "skipped",
        "TestIt.test_stacked_x_1_y_0": "skipped",
        "TestIt.test_stacked_x_0_y_1": "passed",
        "TestIt.test_stacked_x_1_y_1": "failed",
    }


def test_marks_and_patches_stay_with_their_case(project):
    project.tests("""
        import os
        from unittest import mock

        @parametrize("x", [0, 1, 2])
        @decorateIf(pytest.mark.skip, lambda given: given["x"] == 1)
        def test_mark(x):
            assert x == 0

        @parametrize("x", [subtest(0, decorators=[mock.patch("os.getlogin", "patched")]), 1])
        @mock.patch("os.getppid")
        def test_patch(getppid, x, tmp_path):
            assert os.getppid is getppid and tmp_path.is_dir()
            assert (os.getlogin == "patched") == (x == 0)

        def shared(x):
            pass

        test_one = parametrize("x", [1])(shared)
        test_two = parametrize("x", [2])(shared)
    """)
    assert project.pytest().outcomes == {
        "test_mark_x_1": "skipped",
        "test_mark_x_2": "failed",
        **passed("test_mark_x_0", "test_patch_x_0", "test_patch_x_1", "test_one_x_1", "test_two_x_2"),
    }


def test_each_value_of_a_set_runs_once_across_workers(project):
    project.tests("""
        @parametrize("pair", {(letter, number) for letter in "abcde" for number in range(4)})
        def test_tuples(pair, record_property):
            record_property("pair", pair)

        @parametrize("word", {"one", "two", "three", "four"})
        def test_strings(word):
            pass
    """)
    spread, alone = project.pytest("-n2", PYTHONHASHSEED="random"), project.pytest(PYTHONHASHSEED="1")
    assert spread.code == 0, spread.output
    assert len({labels["pair"] for labels in spread.properties.values() if labels}) == 20
    assert spread.properties == alone.properties


@RUNNERS
def test_async_bodies_run(project, runner):
    project.tests("""
        import asyncio

        def plain_wrapper(test):
            return lambda *args, **kwargs: test(*args, **kwargs)

        class Bodies:
            @parametrize("x", [0, 1])
            async def test_f(self, x):
                await asyncio.sleep(0)
                assert x

            @parametrize("x", [0])
            @plain_wrapper
            async def test_wrapped(self, x):
                assert x

        @instantiate_parametrized_tests
        class TestPlain(Bodies, unittest.TestCase):
            pass

        @instantiate_parametrized_tests
        class TestIsolated(Bodies, unittest.IsolatedAsyncioTestCase):
            async def asyncSetUp(self):
                self.loop = asyncio.get_running_loop()

            @parametrize("x", [1])
            async def test_loop(self, x):
                assert asyncio.get_running_loop() is self.loop
    """)
    expected = {"test_f_x_0": "failed", "test_f_x_1": "passed", "test_wrapped_x_0": "failed"}
    assert project.run(runner).outcomes == passed("TestIsolated.test_loop_x_1") | {
        f"{cls}.{name}": outcome
        for cls in ("TestPlain", "TestIsolated")
        for name, outcome in expected.items()
    }


FORGOTTEN = """
    class TestIt(unittest.TestCase):
        @parametrize("x", [1, 2])
        def test_default(self, x=1):
            assert x == 1

        @unittest.expectedFailure
        @parametrize("x", [1])
        def test_expected(self, x):
            pass
"""


def test_pytest_instantiates_a_forgotten_class(project):
    assert project.tests(FORGOTTEN).pytest().outcomes == {
        "TestIt.test_default_x_1": "passed",
        "TestIt.test_default_x_2": "failed",
        "TestIt.test_expected_x_1": "failed",
    }


def test_unittest_names_a_forgotten_class(project):
    result = project.tests(FORGOTTEN).unittest()
    assert result.outcomes == {"TestIt.test_default": "failed", "TestIt.test_expected": "failed"}
    assert "test_expected is parametrized but was never instantiated" in result.output


@pytest.mark.parametrize(
    ("decorator", "options"), [("", ["-p", "no:qtest"]), ("@hiding", [])], ids=["no plugin", "no wraps"]
)
def test_a_template_never_passes_on_its_defaults(project, decorator, options):
    project.tests(f"""
        def hiding(test):
            return lambda: test()

        {decorator}
        @parametrize("x", [1, 2])
        def test_f(x=1):
            pass
    """)
    result = project.pytest(*options)
    assert result.outcomes == {"test_f": "failed"}
    assert "test_f is parametrized but was never instantiated" in result.output


# The decorators and signature of a test named test_f, and the cause that its error must give.
MISTAKES = {
    "string": ('@parametrize("x", "cpu")', "x", "wants a list of values, but got the str 'cpu'"),
    "number": ('@parametrize("x", 3)', "x", "wants a list of values, but got the int 3"),
    "empty": ('@parametrize("x", [])', "x", "empty list"),
    "exhausted": ('@parametrize("x", iter(()))', "x", "generator used up"),
    "all_excluded": ('@reparametrize(parametrize("x", [1]), lambda *_: None)', "x", "excluded every case"),
    "same_name": ('@parametrize("x", [1, "1"])', "x", "2 cases would be named test_f_x_1"),
    "same_node_id": ('@parametrize("x", ["a::b", "a__b"])', "x", "share a node id"),
    "address": ('@parametrize("x", [object()], name_fn=str)', "x", "holds an address"),
    "unordered": ('@parametrize("x", {object(), object()})', "x", "order would differ"),
    "short_tuple": ('@parametrize("x,y", [(1, 2), (3,)])', "x, y", "wants 2 values"),
    "string_as_tuple": ('@parametrize("x,y", ["ab"])', "x, y", "wants 2 values"),
    "set_as_tuple": ('@parametrize("x,y", [{"a", "b"}])', "x, y", "wants 2 values"),
    "inner_subtest": ('@parametrize("x,y", [(1, subtest(2))])', "x, y", "subtest inside a tuple"),
    "repeated": ('@parametrize("x,x", [(1, 2)])', "x", "names an argument twice"),
    "twice": ('@parametrize("x", [1])\n@parametrize("x", [2])', "x", "'x' is set twice"),
    "misspelt": ('@parametrize("y", [1])', "x=1", "parametrized over 'y', but takes no such argument"),
    "lost_body": ('@parametrize("x", [subtest(1, decorators=[print])])', "x", "did not give one test"),
    "nested": ('@parametrize("x", [subtest(1, decorators=[parametrize("y", [1])])])', "x, y=0", "one test"),
    "yields": ('@parametrize("x", [1])', "x", "yields never runs its body"),
}


def _mistaken_test(name, in_class):
    decorators, arguments, _ = MISTAKES[name]
    body = "yield" if name == "yields" else "pass"
    if not in_class:
        return f"{decorators}\ndef test_f({arguments}): {body}\n"
    lines = [*decorators.splitlines(), f"def test_f(self, {arguments}): {body}"]
    return "class TestIt(unittest.TestCase):\n" + "".join(f"    {line}\n" for line in lines)


@pytest.mark.parametrize("in_class", [False, True], ids=["function", "class"])
def test_mistakes_are_collection_errors_that_name_the_test(project, in_class):
    for name in MISTAKES:
        project.tests(_mistaken_test(name, in_class), f"test_{name}.py")
    result = project.pytest()
    assert result.code == pytest.ExitCode.INTERRUPTED
    sections = dict(part.split(".py ", 1) for part in result.output.split("ERROR collecting test_")[1:])
    assert sections.keys() == MISTAKES.keys()
    for name, (_, _, cause) in MISTAKES.items():
        message = sections[name].splitlines()[1]
        assert "test_f" in message and cause in message


def test_a_mistake_stops_unittest_too(project):
    result = project.tests(
        _mistaken_test("string", True) + "instantiate_parametrized_tests(TestIt)"
    ).unittest()
    assert result.code == 1
    assert "TestIt.test_f: parametrize('x') wants a list of values" in result.output


@pytest.mark.parametrize(
    "other", ["def test_f_x_1(): pass", "@parametrize('y', [1], name_fn=str)\ndef test_f_x(y): pass"]
)
def test_a_case_never_replaces_another_function(project, other):
    result = project.tests(f"@parametrize('x', [1])\ndef test_f(x): pass\n{other}").pytest()
    assert "its case test_f_x_1 would replace another test" in result.output
    assert result.code == pytest.ExitCode.INTERRUPTED


def test_pytests_own_decorator_is_refused_where_it_would_be_ignored(project):
    result = project.tests("""
        class TestIt(unittest.TestCase):
            @parametrize("x", [1])
            @pytest.mark.parametrize("y", [1, 2])
            def test_f(self, x, y=1):
                pass
    """).pytest()
    assert "TestIt.test_f_x_1: pytest.mark.parametrize has no effect in a TestCase" in result.output
    assert result.code == pytest.ExitCode.INTERRUPTED


@RUNNERS
def test_inherited_templates(project, runner):
    project.tests("""
        class Mixin:
            @parametrize("x", [1, 2])
            def test_f(self, x=1):
                assert x <= self.limit

        @instantiate_parametrized_tests
        class TestBase(Mixin, unittest.TestCase):
            limit = 2

        class TestInherits(TestBase):
            limit = 1

        @instantiate_parametrized_tests
        class TestOverrides(TestBase):
            @parametrize("x", [2, 3])
            def test_f(self, x):
                assert x == 3

        @instantiate_parametrized_tests
        class TestUnparametrizes(TestBase):
            def test_f(self):
                pass
    """)
    assert project.run(runner).outcomes == {
        **passed("TestBase.test_f_x_1", "TestBase.test_f_x_2", "TestInherits.test_f_x_1"),
        **passed("TestOverrides.test_f_x_3", "TestUnparametrizes.test_f"),
        "TestInherits.test_f_x_2": "failed",
        "TestOverrides.test_f_x_2": "failed",
    }


@RUNNERS
def test_generators_and_mutable_values_in_stacked_decorators(project, runner):
    project.tests("""
        @instantiate_parametrized_tests
        class TestIt(unittest.TestCase):
            @parametrize(["x", "y"], ((n, n) for n in range(2)))
            @parametrize("seen", iter([{"list": []}]))
            @parametrize("z", (n for n in range(2)))
            def test_f(self, x, y, seen, z):
                assert seen == {"list": []}
                seen["list"].append(x)
    """)
    names = [f"TestIt.test_f_x_{x}_y_{x}_seen0_z_{z}" for x in range(2) for z in range(2)]
    assert project.run(runner).outcomes == passed(*names)


AWKWARD_NAMES = """
    @instantiate_parametrized_tests
    class TestIt(unittest.TestCase):
        @parametrize("x", ["v0", "v0.5", "v1.2.3", "aten::add", "a[0]", "a/b c", "é"], name_fn=str)
        def test_f(self, x):
            pass
"""


def test_every_name_can_be_selected_by_node_id(project):
    names = [f"test_f_{end}" for end in ("v0.5", "aten__add", "a[0]", "a/b c", "é")]
    result = project.tests(AWKWARD_NAMES).pytest(*(f"test_it.py::TestIt::{name}" for name in names))
    assert result.outcomes == passed(*(f"TestIt.{name}" for name in names))


def test_every_name_can_be_selected_by_unittest(project):
    names = [f"TestIt.test_f_{end}" for end in ("v0.5", "v1.2.3", "aten::add", "a[0]")]
    result = project.tests(AWKWARD_NAMES).unittest(*(f"test_it.{name}" for name in names))
    assert result.outcomes == passed(*names)
