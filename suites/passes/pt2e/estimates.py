"""Holds a tensor to a scheme of the references, for tests outside the records."""

from qtest.operators import Close
from qtest.operators.compare import compare
from qtest.operators.execution import describe


def assert_follows(rounded, scheme, x):
    """``rounded`` is what the scheme makes of ``x``."""
    __tracebackhide__ = True
    given = describe(x)
    estimate = scheme.rounded(given.real, given.dtype)
    mismatch = compare(describe(rounded), Close(estimate.real, estimate.error, given.dtype))
    assert mismatch is None, mismatch.message
