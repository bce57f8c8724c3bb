"""Generated models through every flow: the same few in the default tier, and many fresh ones each night."""

import zlib

import pytest

from qtest import instantiate_backend_tests, parametrize, subtest, tier
from qtest.generation import running
from qtest.graph.flows import STATIC, WEIGHTS_AHEAD

pytestmark = pytest.mark.shares_stages


def flow_case(flow):
    family = flow.partition("_")[0]
    return subtest(flow, name=flow, decorators=[pytest.mark.flow(family)])


@instantiate_backend_tests
class TestGeneratedModels:
    @parametrize("flow", [flow_case(flow) for flow in STATIC + WEIGHTS_AHEAD if "weight_only" not in flow])
    def test_generated(self, flow):
        # Hypothesis is slow to import, and most runs select other tests.
        from qtest.catalog.models.generated import programs
        from qtest.graph.programs import search

        count = 30 if tier() == "nightly" else 5 if flow in ("fx_static", "eager_static") else 3
        search(flow, programs(flow), count=count, seed=zlib.crc32(f"{flow} {running.state().seed}".encode()))
