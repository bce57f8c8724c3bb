"""Crosses the tables of `qtest.graph` with a flow, as test cases."""

from qtest import parametrize, subtest
from qtest.catalog.models.architectures import RECURRENT, TRANSFORMER
from qtest.catalog.models.layers import OPERATORS
from qtest.catalog.models.topologies import TOPOLOGIES


def _with_linear_layers(table):
    return [case for case in table if "linear" in case.kernels]


DYNAMIC_OPERATORS = _with_linear_layers(OPERATORS)
DYNAMIC_TOPOLOGIES = _with_linear_layers(TOPOLOGIES)
DYNAMIC_MODELS = [TRANSFORMER, *RECURRENT]


def each_case(flow, table):
    """Gives the test a `flow` and each `case` of the table that the flow can express."""
    pairs = [subtest((flow, case), name=case.name) for case in table if case.kernels_in(flow) is not None]
    return parametrize("flow, case", pairs)
