"""The search finds a fault that no table has a case for, shrinks it, and prints a script that shows it."""

import pytest
import torch
from torch.ao.nn import quantized

from qtest.catalog.models.generated import programs
from qtest.graph.programs import Program, check_around_defects, search

pytestmark = pytest.mark.usefixtures("fbgemm")


def test_failure_is_shrunk_and_printed(monkeypatch):
    forward = quantized.Linear.forward
    with monkeypatch.context() as patch:
        patch.setattr(
            quantized.Linear, "forward", lambda self, x: forward(self, x.relu() if x.dim() > 2 else x)
        )
        with pytest.raises(AssertionError, match="far from the reference") as failure:
            search("eager_static", programs("eager_static"), count=30, seed=0)
        script = failure.value.__notes__[-1].partition("as a script:")[2]
        assert "x1 = " in script and "x3 = " not in script
        with pytest.raises(AssertionError, match="far from the reference"):
            exec(script, {"__name__": "script"})
    exec(script, {"__name__": "script"})


def test_known_defect_is_worked_around_or_left_out():
    layers = "self.a = nn.Linear(4, 4)", "self.b = nn.Linear(4, 4)"
    called_twice = Program((6, 4), layers[:1], ("x1 = self.a(x0)", "x2 = self.a(torch.sin(x1) / 20)"))
    saturating = Program((6, 4), layers, ("x1 = self.a(x0).sigmoid()", "x2 = self.b(x1)"))
    assert check_around_defects("fx_static", called_twice.case(0))
    assert not check_around_defects("fx_static", saturating.case(0))


def test_values_follow_from_the_seed():
    program = Program((6, 4), ("self.a = nn.Linear(4, 4)",), ("x1 = self.a(x0)",))
    first, again, other = (program.case(seed).model().a.weight for seed in (1, 1, 2))
    assert torch.equal(first, again) and not torch.equal(first, other)
