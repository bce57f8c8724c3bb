"""Stand-ins for torch's ``TestCase``, ``run_tests`` and ``slowTest``, which most of its test files import."""

import os
import unittest
from typing import Any

from qtest.generation import running
from qtest.generation.equality import Equality
from qtest.parametrization.wrapping import Test, wrap

TORCH_SEED = 1234
"""What torch's ``TestCase`` starts each test with. Ported tests are tuned to the numbers that it gives."""

__unittest = True  # unittest and pytest leave the frames of this module out of a failure's traceback.


class TestCase(unittest.TestCase):
    """Seeds each test, and compares tensors, arrays and floats within the tolerance of their dtype."""

    precision: float = 0.0
    """The least ``atol`` of every comparison."""
    rel_tol: float = 0.0
    """The least ``rtol``."""

    def run(self, result: Any = None) -> Any:
        if running.state().backend is None:  # A backend's test is seeded from its id.
            running.seed_loaded_generators(TORCH_SEED + running.state().seed)
        return super().run(result)

    def assertEqual(self, first: Any, second: Any, msg: Any = None, **options: Any) -> None:
        """Takes the options of torch's, which are the fields of `Equality`."""
        equality = Equality(least_atol=self.precision, least_rtol=self.rel_tol, **options)
        if difference := equality.difference(first, second):
            if callable(msg):
                self.fail(msg(difference))
            self.fail(f"{difference}\n{msg}" if msg and self.longMessage else msg or difference)

    def assertNotEqual(self, first: Any, second: Any, msg: Any = None, **options: Any) -> None:
        with self.assertRaises(AssertionError, msg=msg):
            self.assertEqual(first, second, **options)


def slowTest(test: Test) -> Test:
    """Skips the test, except in the nightly tier or with ``PYTORCH_TEST_WITH_SLOW=1``."""

    def before(args: object, kwargs: object) -> None:
        if running.tier() != "nightly" and os.environ.get("PYTORCH_TEST_WITH_SLOW") != "1":
            raise unittest.SkipTest("slow: runs with --qtest-tier nightly or PYTORCH_TEST_WITH_SLOW=1")

    return wrap(test, before)


def run_tests() -> None:
    """Runs the tests of the file that was started as a script."""
    unittest.main()
