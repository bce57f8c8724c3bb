"""One operator per case, at arguments other than its defaults, so that a pass which drops one shows."""

from qtest.catalog.models.layers.weighted import WEIGHTED
from qtest.catalog.models.layers.weightless import WEIGHTLESS

OPERATORS = (*WEIGHTED, *WEIGHTLESS)

__all__ = ["OPERATORS", "WEIGHTED", "WEIGHTLESS"]
