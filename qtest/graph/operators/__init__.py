"""One operator per case, at arguments other than its defaults, so that a pass which drops one shows."""

from qtest.graph.operators.weighted import WEIGHTED
from qtest.graph.operators.weightless import WEIGHTLESS

OPERATORS = (*WEIGHTED, *WEIGHTLESS)

__all__ = ["OPERATORS", "WEIGHTED", "WEIGHTLESS"]
