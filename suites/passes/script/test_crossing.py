"""Every operator, topology and architecture through the TorchScript flows.

Compiling is slow, so the default tier takes a part of each table, and the nightly tier the rest.
"""

import pytest

from qtest import instantiate_backend_tests
from qtest.catalog.models.architectures import ARCHITECTURES
from qtest.catalog.models.layers import OPERATORS, WEIGHTED
from qtest.catalog.models.topologies import TOPOLOGIES
from qtest.graph.cases import SHAPES
from qtest.graph.crossing import cross
from qtest.suites.passes.tables import DYNAMIC_MODELS, DYNAMIC_OPERATORS, DYNAMIC_TOPOLOGIES, each_case

pytestmark = [pytest.mark.flow("script"), pytest.mark.shares_stages]

COMMON_OPERATORS = [case for case in WEIGHTED if case.shape in (SHAPES[0], SHAPES[2])]
CONV_TOPOLOGIES = [case for case in TOPOLOGIES if case not in DYNAMIC_TOPOLOGIES]


@instantiate_backend_tests
class TestQuantizeJitOps:
    @each_case("script_traced", COMMON_OPERATORS)
    def test_traced(self, flow, case):
        cross(flow, case, share=True)

    @pytest.mark.nightly
    @each_case("script_traced", [case for case in OPERATORS if case not in COMMON_OPERATORS])
    def test_traced_others(self, flow, case):
        cross(flow, case, share=True)

    @pytest.mark.nightly
    @each_case("script_static", OPERATORS)
    def test_scripted(self, flow, case):
        cross(flow, case, share=True)


@instantiate_backend_tests
class TestQuantizeJitPasses:
    @each_case("script_static", CONV_TOPOLOGIES)
    def test_scripted(self, flow, case):
        cross(flow, case, share=True)

    @pytest.mark.nightly
    @each_case("script_static", [*DYNAMIC_TOPOLOGIES, *ARCHITECTURES])
    def test_scripted_larger(self, flow, case):
        cross(flow, case, share=True)

    @pytest.mark.nightly
    @each_case("script_traced", [*TOPOLOGIES, *ARCHITECTURES])
    def test_traced(self, flow, case):
        cross(flow, case, share=True)


@instantiate_backend_tests
class TestQuantizeScriptPTDQOps:
    @each_case("script_dynamic", DYNAMIC_OPERATORS)
    def test_scripted(self, flow, case):
        cross(flow, case, share=True)

    @each_case("script_traced_dynamic", DYNAMIC_OPERATORS)
    def test_traced(self, flow, case):
        cross(flow, case, share=True)


@instantiate_backend_tests
class TestDynamicQuantizeScriptJitPasses:
    @each_case("script_traced_dynamic", DYNAMIC_TOPOLOGIES)
    def test_traced(self, flow, case):
        cross(flow, case, share=True)

    @pytest.mark.nightly
    @each_case("script_dynamic", [*DYNAMIC_TOPOLOGIES, *DYNAMIC_MODELS])
    def test_scripted(self, flow, case):
        cross(flow, case, share=True)
