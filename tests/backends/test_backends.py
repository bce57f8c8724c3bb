"""Each test runs once on each backend, with that engine and with a seed of its own."""

import json

import pytest

from parametrize import ParametrizeError, parametrize
from qtest import Backend, dtypes, instantiate_backend_tests, instantiate_device_type_tests, rng
from tests.parametrize.project import passed

ENGINES = ["x86", "fbgemm", "qnnpack", "onednn"]
PRESENT = [name for name in ENGINES if not Backend(name, engine=name).missing()]

SWITCHED = """
    import json, random, numpy, torch, qtest

    def engine():
        return torch.backends.quantized.engine

    def draw(test):
        numbers = [random.random(), numpy.random.rand(), torch.rand(1).item(), qtest.rng("a").random()]
        print(json.dumps([test.id().rpartition(".")[2], numbers]), file=open("drawn.txt", "a"))

    START = engine()

    @pytest.fixture
    def engine_in_fixture():
        return engine()

    @qtest.instantiate_backend_tests
    class TestPlain:
        @parametrize("x", [1])
        def test_f(self, x, backend, engine_in_fixture):
            qtest.label(op="first")
            qtest.label(op="linear")
            assert engine_in_fixture == engine() == backend.engine

    @qtest.instantiate_backend_tests
    class TestUnit(unittest.TestCase):
        def setUp(self):
            self.engine = engine()

        def test_f(self, backend):
            qtest.label(op="conv")
            draw(self)
            self.assertEqual(self.engine, backend.name)

        def test_fails(self):
            torch.backends.quantized.engine = "qnnpack"
            self.fail()

    class TestZAfterwards(unittest.TestCase):
        def test_restored(self):
            self.assertEqual(engine(), START)
"""


def on_engines(name, outcome="passed"):
    return {f"{name}_{engine}": outcome if engine in PRESENT else "skipped" for engine in ENGINES}


def drawn(project):
    path = project.folder / "drawn.txt"
    lines = path.read_text().splitlines()
    path.unlink()
    return dict(map(json.loads, lines))


def test_engines_labels_and_seeds(project):
    project.tests(SWITCHED)
    unit = on_engines("TestUnit.test_f") | on_engines("TestUnit.test_fails", "failed")
    unit |= passed("TestZAfterwards.test_restored")
    engine = PRESENT[-1]

    result = project.pytest("--strict-markers")
    assert result.outcomes == unit | on_engines("TestPlain.test_f_x_1")
    assert result.properties[f"TestPlain.test_f_x_1_{engine}"] == {"backend": engine, "op": "linear"}
    assert result.properties[f"TestUnit.test_f_{engine}"] == {"backend": engine, "op": "conv"}
    together = drawn(project)
    assert len({number for numbers in together.values() for number in numbers}) == 4 * len(PRESENT)

    assert project.unittest().outcomes == unit
    assert drawn(project) == together

    project.pytest("-m", engine, "--rootdir=..")
    assert drawn(project) == {f"test_f_{engine}": together[f"test_f_{engine}"]}

    project.pytest("--qtest-seed=1")
    assert set(drawn(project)[f"test_f_{engine}"]).isdisjoint(together[f"test_f_{engine}"])


ABSENT = """
    import qtest

    qtest.register_backend(qtest.Backend("vendor", engine="vendor"))
    qtest.register_backend(qtest.Backend("extra", default=False, probe=lambda: "no licence"))

    @qtest.instantiate_backend_tests(only_for=["vendor", "extra"])
    class TestIt(unittest.TestCase):
        def setUp(self):
            raise RuntimeError

        @pytest.mark.xfail
        def test_f(self):
            pass
"""


@pytest.mark.parametrize("runner", ["pytest", "unittest"])
def test_a_missing_backend_is_a_counted_skip_with_its_reason(project, runner):
    result = project.tests(ABSENT).run(runner)
    assert result.outcomes == {"TestIt.test_f_vendor": "skipped", "TestIt.test_f_extra": "skipped"}
    assert "has no vendor engine" in result.output
    assert "backend extra is missing: no licence" in result.output


@pytest.mark.parametrize(
    ("option", "vendor", "extra"),
    [
        ("--qtest-require-backends", "failed", "skipped"),
        ("--qtest-require-backend=extra", "skipped", "failed"),
    ],
)
def test_a_required_backend_fails_even_under_xfail(project, option, vendor, extra):
    result = project.tests(ABSENT).pytest(option)
    assert result.outcomes == {"TestIt.test_f_vendor": vendor, "TestIt.test_f_extra": extra}
    assert result.code == 1


def test_requiring_an_unknown_backend_is_a_usage_error(project):
    result = project.tests("def test_f(): pass").pytest("--qtest-require-backend=qnpack")
    assert result.code == pytest.ExitCode.USAGE_ERROR
    assert "'qnpack' is none of x86" in result.output


def test_backends_from_entry_points(project):
    project.write("vendor-1.dist-info/METADATA", "Name: vendor\nVersion: 1\n")
    project.write(
        "vendor-1.dist-info/entry_points.txt",
        "[qtest.backends]\ngood = vendor:GOOD\nbad = no_such_module:BAD\n",
    )
    project.write("vendor.py", "from qtest import Backend\nGOOD = Backend('good')")
    project.tests("""
        import vendor, qtest

        @qtest.instantiate_backend_tests(except_for=["x86", "fbgemm", "qnnpack", "onednn"])
        class TestIt:
            def test_f(self, backend):
                assert backend is vendor.GOOD
    """)
    result = project.pytest("--strict-markers")
    assert result.outcomes == {"TestIt.test_f_good": "passed", "TestIt.test_f_bad": "skipped"}
    assert "No module named 'no_such_module'" in result.output


def test_a_backend_that_earlier_classes_would_lack_is_refused(project):
    project.tests("""
        import qtest

        @qtest.instantiate_backend_tests
        class TestEarly:
            pass

        qtest.register_backend(qtest.Backend("late"))
    """)
    assert "'late' comes too late: TestEarly has been instantiated" in project.pytest().output


def test_tiers(project):
    project.tests("""
        from qtest import tier

        @pytest.mark.nightly
        def test_slow():
            pass

        @parametrize("tier", [tier()])
        def test_f(tier):
            pass
    """)
    assert project.pytest("--strict-markers").outcomes == passed("test_f_tier_default")
    assert project.pytest("--qtest-tier=nightly").outcomes == passed("test_slow", "test_f_tier_nightly")
    assert project.pytest("test_it.py::test_slow").outcomes == passed("test_slow")


@pytest.mark.parametrize(("top", "body"), [("import qtest", "pass"), ("", "import qtest")])
def test_a_test_may_be_the_first_to_use_qtest(project, top, body):
    project.tests(f"{top}\ndef test_f():\n    {body}\n    qtest.label(drawn=qtest.rng().integers(1))")
    assert project.pytest().properties == {"test_f": {"drawn": "0"}}


def test_nested_classes_and_mixins_run_on_their_backend():
    import torch

    @instantiate_backend_tests(only_for=PRESENT)
    class Outer:
        class TestInner:
            def test_f(self):
                return torch.backends.quantized.engine

    assert [getattr(Outer.TestInner(), f"test_f_{name}")() for name in PRESENT] == PRESENT


def names(cls):
    return [name for name in dir(cls) if name.startswith("test") and getattr(cls, name)]


def test_a_subclass_chooses_its_own_backends_and_leaves_its_base_alone():
    import torch

    @instantiate_backend_tests(only_for=["x86", "fbgemm"])
    class Base:
        test_data = ()

        @dtypes(torch.int8)
        def test_f(self, dtype):
            pass

    @instantiate_backend_tests(only_for="x86", cuda=True)
    class Child(Base):
        @parametrize("x", [1])
        def test_g(self, x):
            pass

    assert names(Base) == ["test_f_int8_fbgemm", "test_f_int8_x86"]
    assert names(Child) == ["test_f_int8_cuda", "test_f_int8_x86", "test_g_x_1_cuda", "test_g_x_1_x86"]
    with pytest.raises(ParametrizeError, match="on backends or on devices, not both"):
        instantiate_device_type_tests(Child, {})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"only_for": ["qnpack"]}, "names 'qnpack', which is none of"),
        ({"except_for": "x68"}, "names 'x68', which is none of"),
        ({"only_for": []}, "leave no backend"),
        ({"only_for": "x86", "except_for": "x86"}, "in both"),
        ({}, "'backend' is set twice"),
    ],
)
def test_choices_that_would_lose_tests_are_refused(options, cause):
    class Refused:
        @parametrize("backend", ["x86"])
        def test_f(self, backend):
            pass

    with pytest.raises(ParametrizeError, match=f"Refused.*{cause}"):
        instantiate_backend_tests(Refused, **options)


def test_rng_depends_on_its_keys_and_not_on_earlier_draws():
    assert rng("a", 1).random() == rng("a", 1).random() != rng("a", 2).random()
    with pytest.raises(ValueError, match="holds an address"):
        rng(object())
