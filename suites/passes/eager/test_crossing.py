"""Every operator, topology and architecture through the eager flows."""

import pytest

from qtest import instantiate_backend_tests
from qtest.catalog.models.architectures import ARCHITECTURES, EMBEDDING
from qtest.catalog.models.layers import OPERATORS, WEIGHTED, WEIGHTLESS
from qtest.catalog.models.topologies import TOPOLOGIES
from qtest.graph.crossing import cross
from qtest.suites.passes.tables import DYNAMIC_MODELS, DYNAMIC_OPERATORS, DYNAMIC_TOPOLOGIES, each_case

pytestmark = [pytest.mark.flow("eager"), pytest.mark.shares_stages]


@instantiate_backend_tests
class TestQuantizeEagerOps:
    @each_case("eager_static", OPERATORS)
    def test_static(self, flow, case):
        cross(flow, case, share=True)

    @each_case("eager_qat", WEIGHTED)
    def test_qat(self, flow, case):
        cross(flow, case, share=True)

    @pytest.mark.nightly
    @each_case("eager_qat", WEIGHTLESS)
    def test_qat_weightless(self, flow, case):
        cross(flow, case, share=True)

    @each_case("eager_dynamic", DYNAMIC_OPERATORS)
    def test_dynamic(self, flow, case):
        cross(flow, case, share=True)


@instantiate_backend_tests
class TestQuantizeEager:
    @each_case("eager_static", TOPOLOGIES)
    def test_static(self, flow, case):
        cross(flow, case, share=True)

    @pytest.mark.nightly
    @each_case("eager_qat", TOPOLOGIES)
    def test_qat(self, flow, case):
        cross(flow, case, share=True)

    @each_case("eager_dynamic", DYNAMIC_TOPOLOGIES)
    def test_dynamic(self, flow, case):
        cross(flow, case, share=True)


@instantiate_backend_tests
class TestQuantizeEagerModels:
    @each_case("eager_static", ARCHITECTURES)
    def test_static(self, flow, case):
        cross(flow, case, share=True)

    @each_case("eager_qat", ARCHITECTURES)
    def test_qat(self, flow, case):
        cross(flow, case, share=True)

    @each_case("eager_dynamic", DYNAMIC_MODELS)
    def test_dynamic(self, flow, case):
        cross(flow, case, share=True)

    @each_case("eager_weight_only", [EMBEDDING])
    def test_weight_only(self, flow, case):
        cross(flow, case, share=True)
