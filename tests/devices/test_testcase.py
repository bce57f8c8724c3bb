"""``qtest.TestCase`` beside torch's own, which runs in a process apart because importing it changes flags."""

import pytest
import torch

import qtest

PAIRS = """
    import itertools, random
    import numpy as np, torch, qtest
    from torch.testing._internal.common_utils import TestCase

    NUMBERS = [0, 1, 2, 1.0, 1.01, 1.000001, 1e-6, 1e6, 0.5, float("inf"), float("nan"), True, False, 1j]
    DTYPES = [torch.bfloat16, torch.half, torch.float32, torch.double, torch.int64, torch.bool]
    OPTIONS = [{}, {}, {}, {"atol": 0.02, "rtol": 0}, {"atol": 1, "rtol": 0}, {"atol": 1},
               {"equal_nan": False}, {"exact_dtype": False}, {"exact_stride": True}, {"exact_layout": True}]
    draw = random.Random(7).choice

    def tensor(number, shape):
        return torch.full(shape, abs(number), dtype=torch.double).to(draw(DTYPES))

    def quantized(values):
        return torch.quantize_per_tensor(values, draw([0.5, 1]), 0, torch.qint8)

    def value(number, form):
        return {
            "plain": lambda: number,
            "scalar": lambda: np.array(number)[()],
            "array": lambda: np.full(draw([(), (1,), (2,)]), number),
            "tensor": lambda: tensor(number, draw([(), (1,), (2,)])),
            "matrix": lambda: draw([torch.clone, torch.t, torch.Tensor.to_sparse])(tensor(number, (2, 2))),
            "quantized": lambda: quantized(tensor(number, (2,)).float()),
            "list": lambda: draw([list, tuple])([number] * draw([1, 2])),
            "nested": lambda: [value(number, draw(["tensor", "list", "plain"]))],
            "dict": lambda: {draw("aab"): value(number, draw(["tensor", "plain"]))},
            "other": lambda: draw([None, "1", b"1", {1}, int, np.array(["1"])]),
        }[form]()

    def passes(case, first, second, options):
        try:
            case.assertEqual(first, second, **options)
        except Exception:
            return False
        return True

    FORMS = "plain scalar array tensor tensor matrix quantized list nested dict other".split()
    ours, theirs, both, stricter = qtest.TestCase(), TestCase(), 0, 0
    for _ in range(20_000):
        number, form, options = draw(NUMBERS), draw(FORMS), draw(OPTIONS)
        first, second = value(number, form), value(draw([number, draw(NUMBERS)]), draw([form, draw(FORMS)]))
        ours.precision = theirs.precision = draw([0, 0, 0.02])
        ours.rel_tol = theirs.rel_tol = draw([0, 0, 0.02])
        here, there = passes(ours, first, second, options), passes(theirs, first, second, options)
        assert there or not here, (first, second, options)
        both, stricter = both + here, stricter + (there and not here)
    print("agreed", both, "stricter", stricter)
"""


def test_it_never_passes_where_torchs_fails(project):
    result = project.write("pairs.py", PAIRS).python("pairs.py")
    assert result.code == 0, result.output
    *_, both, _, stricter = result.output.split()
    assert int(both) > 3_000 > 10 * int(stricter)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (torch.tensor(1.0, dtype=torch.bfloat16), 1.01),
        (torch.tensor(float("inf"), dtype=torch.half), 1e6),
        (torch.tensor([1]), [1.5]),
        (True, 2),
    ],
)
def test_a_number_is_not_rounded_to_fit(first, second):
    with pytest.raises(AssertionError):
        qtest.TestCase().assertEqual(first, second)


def test_a_failure_names_the_keys_that_lead_to_it():
    with pytest.raises(AssertionError, match=r"(?s)Mismatched elements.*at \['conv'\]\[1\]\nafter folding"):
        qtest.TestCase().assertEqual(
            {"conv": [0, torch.ones(2)]}, {"conv": [0, torch.zeros(2)]}, "after folding"
        )


def test_a_ported_file_keeps_its_seed_tolerances_and_skips(project):
    project.write(
        "test_it.py",
        """
        import torch
        from torch.testing._internal import common_device_type, common_quantization
        from qtest import *

        class TestPort(TestCase):
            def test_seed(self, device):
                assert torch.initial_seed() == 1234 and torch.ones(1, device=device).cpu() == 1

            @precisionOverride({torch.half: 0.2})
            @dtypes(torch.half, torch.float)
            @toleranceOverride({torch.double: tol(0, 0.2)})
            @onlyCPU
            def test_loose(self, device, dtype):
                self.assertEqual(torch.ones(1, dtype=dtype), [1.1])

            @largeTensorTest("99999GB", "cpu")
            def test_large(self): assert 0

            @largeTensorTest(lambda self: 1, "cpu")
            @slowTest
            def test_slow(self): pass

        instantiate_device_type_tests(TestPort, globals(), None, "cpu", True)

        @instantiate_parametrized_tests
        class TestBeside(common_quantization.QuantizationTestCase):
            @parametrize("size", [2])
            def test_own(self, size):
                self.checkNoQconfig(torch.nn.Linear(size, size))

        class TestTheirs(common_quantization.QuantizationTestCase):
            @common_device_type.toleranceOverride({torch.float: common_device_type.tol(0.2, 0)})
            @dtypes(torch.float)
            def test_loose(self, device, dtype):
                self.assertEqual(1.0, 1.1)

        instantiate_device_type_tests(TestTheirs, globals(), only_for="cpu")
        """,
    )
    assert project.pytest("-k", "not loose_lazy").outcomes == {
        "TestPortCPU.test_seed_cpu": "passed",
        "TestPortLAZY.test_seed_lazy": "passed",
        "TestPortCPU.test_loose_cpu_float16": "passed",
        "TestPortCPU.test_loose_cpu_float32": "failed",
        "TestPortCPU.test_large_cpu": "skipped",
        "TestPortLAZY.test_large_lazy": "skipped",
        "TestPortCPU.test_slow_cpu": "skipped",
        "TestPortLAZY.test_slow_lazy": "skipped",
        "TestBeside.test_own_size_2": "passed",
        "TestTheirsCPU.test_loose_cpu_float32": "passed",
    }
