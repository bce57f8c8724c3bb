"""Holds a tensor or an observer to the references, for tests outside the records."""

import torch
from numpy.testing import assert_allclose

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


def observed(observer, batches):
    for batch in batches:
        assert torch.equal(observer(batch), batch)
    return observer


def assert_qparams(observer, scale, zero_point, slack=0):
    found = observer.calculate_qparams()
    assert_allclose(found[0].flatten(), scale, rtol=1e-5)
    assert_allclose(found[1].flatten(), zero_point, rtol=1e-5, atol=slack)
