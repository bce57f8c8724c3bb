"""Stand-ins for torch's ``TestCase`` and ``run_tests``, which nearly every torch test file imports."""

import unittest
from collections.abc import Mapping
from numbers import Number
from typing import Any


class TestCase(unittest.TestCase):
    """Its ``assertEqual`` compares tensors, arrays and floats within the tolerance of their dtype."""

    def assertEqual(self, first: Any, second: Any, msg: Any = None, **options: Any) -> None:
        """Takes ``atol``, ``rtol``, ``equal_nan``, ``exact_dtype`` and ``exact_device``, as torch's does."""
        if _both(first, second, Mapping):
            super().assertEqual(first.keys(), second.keys(), msg)
            for key in first:
                self.assertEqual(first[key], second[key], msg, **options)
        elif _both(first, second, (list, tuple, range)):
            super().assertEqual(len(first), len(second), msg or "the lengths differ")
            for left, right in zip(first, second, strict=True):
                self.assertEqual(left, right, msg, **options)
        elif _are_numeric(first, second, tolerance="atol" in options):
            _assert_close(first, second, msg, **options)
        else:
            super().assertEqual(first, second, msg)

    def assertNotEqual(self, first: Any, second: Any, msg: Any = None, **options: Any) -> None:
        with self.assertRaises(AssertionError, msg=msg):
            self.assertEqual(first, second, **options)


def run_tests() -> None:
    """Runs the tests of the file that was started as a script."""
    unittest.main()


def _both(first: object, second: object, kinds: type | tuple[type, ...]) -> bool:
    return isinstance(first, kinds) and isinstance(second, kinds)


def _is_array(value: object) -> bool:
    return hasattr(value, "__array__") and not isinstance(value, type | str)


def _are_numeric(first: object, second: object, tolerance: bool) -> bool:
    """Whether to compare within a tolerance. Two integers are compared exactly unless one is given."""
    if _is_array(first) or _is_array(second):
        return all(_is_array(value) or isinstance(value, Number | list | tuple) for value in (first, second))
    return _both(first, second, Number) and (tolerance or not _both(first, second, int))


def _assert_close(
    first: Any,
    second: Any,
    msg: Any,
    *,
    atol: float | None = None,
    rtol: float | None = None,
    equal_nan: bool = True,
    exact_dtype: bool = True,
    exact_device: bool = False,
) -> None:
    import torch

    arrays = _is_array(first), _is_array(second)
    if any(arrays):
        first, second = _as_tensor(first, like=second), _as_tensor(second, like=first)
    else:
        first, second = first + 0, second + 0  # assert_close takes no bool beside a number.
    torch.testing.assert_close(
        first,
        second,
        atol=atol,
        rtol=rtol,
        equal_nan=equal_nan,
        check_dtype=exact_dtype and all(arrays),
        check_device=exact_device,
        msg=msg if msg is None or callable(msg) else lambda details: f"{details}\n{msg}",
    )


def _as_tensor(value: Any, like: Any) -> Any:
    """Python numbers take the precision of a float tensor, and are never rounded to fit an integer one."""
    import torch

    if _is_array(value):
        return torch.as_tensor(value)
    other = torch.as_tensor(like)
    tensor = torch.as_tensor(value, dtype=other.dtype if other.is_floating_point() else None)
    return tensor.reshape(other.shape) if tensor.dim() == 0 and other.numel() == 1 else tensor
