"""Device classes. ``tests/parametrize/against_torch.py`` compares their names and arguments with torch's."""

import unittest
from types import SimpleNamespace

import pytest
import torch

import qtest
from parametrize import ParametrizeError, instantiate_parametrized_tests, parametrize
from qtest import OpDTypes, dtypes, dtypesIfCPU, instantiate_device_type_tests, ops
from tests.parametrize.project import passed

ADD = SimpleNamespace(name="quantized.add", variant_test_name="relu", dtypes=[torch.quint8, torch.qint8])

FILE = """
    import torch
    from qtest import *

    class Mixin:
        @dtypes(torch.int8, torch.float32)
        def test_inherited(self, device="cpu", dtype=torch.int8):
            self.assertEqual(torch.ones(2, device=device, dtype=dtype).device.type, self.device_type)

    class TestIt(Mixin, TestCase):
        @onlyCPU
        @parametrize("x", [0, 1, 2])
        @decorateIf(unittest.expectedFailure, lambda given: given["x"] == 1)
        def test_leak(self, device, x):
            self.assertEqual(torch.tensor([x, x], device=device), torch.zeros(2, dtype=torch.int64))

        @deviceCountAtLeast(1)
        def test_one(self, devices):
            self.assertEqual(devices, [self.device_type])

        @deviceCountAtLeast(2)
        def test_two(self, devices):
            self.fail()

        @expectedFailureMeta
        async def test_values(self, device):
            torch.ones(1, device=device).item()

    instantiate_device_type_tests(TestIt, globals(), only_for=("cpu", "meta"))

    class TestAbsent(TestCase):
        def test_f(self, device):
            self.fail()

    instantiate_device_type_tests(TestAbsent, globals(), only_for="xla")
"""


@pytest.mark.parametrize("runner", ["pytest", "unittest"])
def test_a_file_in_the_style_of_torch(project, runner):
    expected = {
        "TestItCPU.test_leak_x_0_cpu": "passed",
        "TestItCPU.test_leak_x_1_cpu": "xfailed",
        "TestItCPU.test_leak_x_2_cpu": "failed",
        **{f"TestItMETA.test_leak_x_{x}_meta": "skipped" for x in range(3)},
        "TestAbsentXLA.test_f_xla": "skipped",
    }
    for device in ("cpu", "meta"):
        prefix = f"TestIt{device.upper()}.test"
        expected |= passed(f"{prefix}_inherited_{device}_int8", f"{prefix}_inherited_{device}_float32")
        expected |= passed(f"{prefix}_one_{device}", f"{prefix}_values_{device}")
        expected[f"{prefix}_two_{device}"] = "skipped"
    assert project.tests(FILE).run(runner).outcomes == expected


def generic(*decorators):
    def test_f(self, device="cpu", **arguments):
        return arguments

    for decorator in decorators:
        test_f = decorator(test_f)
    return type("Generic", (unittest.TestCase,), {"test_f": test_f})


def on_cpu(*decorators):
    """The arguments of each test, by its name."""
    instantiate_device_type_tests(generic(*decorators), scope := {}, only_for="cpu")
    cls = scope["GenericCPU"]
    return {name: getattr(cls(), name)() for name in dir(cls) if name.startswith("test")}


def test_the_default_devices_are_those_of_torch():
    instantiate_device_type_tests(cls := generic(), scope := {"Generic": cls})
    assert list(scope) == ["GenericCPU", "GenericCUDA"][: 1 + torch.cuda.is_available()]


def test_plain_records_serve_as_ops():
    assert on_cpu(ops([ADD], dtypes=OpDTypes.any_one)) == {
        "test_f_quantized_add_relu_cpu_qint8": {"op": ADD, "dtype": torch.qint8}
    }


def test_an_op_keeps_its_identity():
    assert [arguments["op"] is ADD for arguments in on_cpu(ops([ADD])).values()] == [True, True]


def test_a_dtype_argument_need_not_be_a_dtype():
    assert on_cpu(parametrize("dtype", ["int8"])) == {"test_f_dtype_int8_cpu": {"dtype": "int8"}}


@pytest.mark.parametrize(
    ("decorators", "cause"),
    [
        ([dtypes()], "dtypes was given no dtype"),
        ([dtypesIfCPU(torch.int8)], "need dtypes beside them"),
        ([dtypes(torch.int8), dtypes(torch.uint8)], "two dtypes decorators"),
        ([dtypes(torch.half, torch.float16)], "2 cases would be named test_f_cpu_float16"),
        ([ops([])], "empty list of records"),
        ([ops(["add"])], "a record that it cannot use"),
        ([ops([ADD], allowed_dtypes=[torch.float32])], "none of its ops has any of the wanted dtypes"),
        ([ops([ADD]), dtypes(torch.int8)], "'dtype' is set twice"),
        ([parametrize("device", ["cuda"])], "'device' is set twice"),
        ([lambda test: vars(test).update(parametrize_fn=print) or test], "torch.testing._internal"),
    ],
)
def test_decorators_that_would_lose_tests_are_refused(decorators, cause):
    with pytest.raises(ParametrizeError, match=rf"GenericCPU\.test_f: .*{cause}"):
        on_cpu(*decorators)


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"only_for": ("cpuu",)}, "names 'cpuu'"), ({"except_for": ["cpu", "cuda"]}, "leaves no device type")],
)
def test_choices_that_would_lose_tests_are_refused(options, cause):
    with pytest.raises(ParametrizeError, match=f"Generic: .*{cause}"):
        instantiate_device_type_tests(generic(), {}, **options)


@pytest.mark.parametrize("decorator", [dtypes(torch.int8), ops([ADD]), qtest.deviceCountAtLeast(1)])
def test_device_decorators_are_never_ignored(decorator):
    with pytest.raises(ParametrizeError, match=r"Generic\.test_f: .*needs instantiate_device_type_tests"):
        instantiate_parametrized_tests(generic(decorator))


def test_a_condition_needs_a_device_type_that_exists():
    with pytest.raises(ParametrizeError, match="depends on its device type, but has none"):
        generic(qtest.onlyCUDA)().test_f()
    with pytest.raises(ParametrizeError, match="'gpu' is none of"):
        qtest.onlyOn("gpu")


@pytest.mark.parametrize(
    ("first", "second", "equal"),
    [
        (torch.tensor([1.0, float("nan")]), torch.tensor([1.0 + 1e-7, float("nan")]), True),
        (torch.ones(2), torch.tensor([1.0, 1.1]), False),
        (torch.ones(2), torch.ones(2, dtype=torch.float64), False),
        (torch.ones(2), torch.ones(2).numpy(), True),
        (torch.tensor([1, 2]), [1, 2], True),
        (torch.tensor([0.1]), 0.1, True),
        (torch.tensor(1), 1.5, False),
        ({"a": [torch.ones(2), "b"]}, {"a": (torch.ones(2), "b")}, True),
        ([torch.ones(2)], [torch.ones(2), torch.ones(2)], False),
        (torch.Size([2]), [2], True),
        (torch.ones(1), None, False),
        (0.1 + 0.2, 0.3, True),
        (True, 1, True),
        (10**20, 10**20 + 1, False),
        ("a", "b", False),
    ],
)
def test_assert_equal(first, second, equal):
    case = qtest.TestCase()
    holds, fails = (case.assertEqual, case.assertNotEqual)[:: 1 if equal else -1]
    holds(first, second)
    with pytest.raises(AssertionError):
        fails(first, second)
