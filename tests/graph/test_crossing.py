"""The crossing finds planted faults, and a known defect excuses itself and nothing else."""

from dataclasses import replace

import pytest
import torch
from torch.ao.nn import quantized

import qtest
from qtest.catalog.models.architectures import ARCHITECTURES, EMBEDDING, RECURRENT
from qtest.catalog.models.layers import OPERATORS
from qtest.catalog.models.topologies import TOPOLOGIES
from qtest.defects import catalog
from qtest.graph import flows
from qtest.graph.crossing import cross
from qtest.graph.triggers import TRIGGERS

pytestmark = pytest.mark.usefixtures("fbgemm")

ALL = (*OPERATORS, *TOPOLOGIES, *ARCHITECTURES, *RECURRENT, EMBEDDING)
CASES = {case.name: case for case in ALL}
FLOWS = flows.STATIC + flows.WEIGHTS_AHEAD


@pytest.fixture
def labels(monkeypatch):
    found = {}
    monkeypatch.setattr(qtest, "label", found.update, raising=False)
    return found


def test_case_names_are_unique():
    assert len(CASES) == len(ALL)


def test_exceptions_name_real_flows():
    known = {*FLOWS, *(flow.partition("_")[0] for flow in FLOWS)}
    assert {flow for case in ALL for flow in case.except_in} <= known


@pytest.mark.parametrize("trigger", TRIGGERS, ids=lambda trigger: trigger.defect)
def test_no_trigger_is_stale(trigger):
    assert trigger.defect in {defect.id for defect in catalog()}
    for pattern in trigger.cases.split():
        alone = replace(trigger, cases=pattern)
        assert any(
            alone.covers(flow, case.name) and case.kernels_in(flow) is not None
            for flow in FLOWS
            for case in ALL
        )


@pytest.mark.parametrize("flow", ["fx_static", "eager_static"])
def test_dropped_argument_is_found(flow, monkeypatch):
    cross(flow, CASES["elu"])
    original = quantized.ELU.__init__
    monkeypatch.setattr(
        quantized.ELU, "__init__", lambda self, scale, zero_point, alpha: original(self, scale, zero_point)
    )
    with pytest.raises(AssertionError, match="far from the float model"):
        cross(flow, CASES["elu"])


def test_wrong_folding_is_found(monkeypatch):
    fold = torch.nn.utils.fusion.fuse_conv_bn_weights
    monkeypatch.setattr(
        torch.nn.utils.fusion, "fuse_conv_bn_weights", lambda *args: fold(*args[:4], 1e-5, *args[5:])
    )
    with pytest.raises(AssertionError, match="the float result changed"):
        cross("eager_static", CASES["conv2d_bn"])


def test_unquantized_dynamic_layer_is_found(monkeypatch):
    monkeypatch.delitem(torch.ao.quantization.DEFAULT_DYNAMIC_QUANT_MODULE_MAPPINGS, torch.nn.Linear)
    with pytest.raises(AssertionError, match=r"ran \[\], expected \[linear_dynamic\]"):
        cross("eager_dynamic", CASES["linear"])


def test_known_defect_is_an_expected_failure(labels):
    with pytest.raises(pytest.xfail.Exception, match="fixed_qparams_break_reduce_range"):
        cross("eager_static", CASES["sigmoid_between_conv2d"])
    assert labels == {"known_defect": "fixed_qparams_break_reduce_range"}


def test_known_defect_hides_no_other_failure(labels):
    with pytest.raises(AssertionError, match="wrong kernels"):
        cross("eager_static", replace(CASES["sigmoid_between_conv2d"], kernels="conv2d"))


def test_known_defect_excuses_no_other_case(labels):
    other = replace(CASES["sigmoid_between_conv2d"], name="other", steps=255, sqnr=-99)
    with pytest.raises(AssertionError, match="reduce_range is broken"):
        cross("eager_static", other)


def test_only_the_stated_refusal_is_a_skip():
    case = replace(CASES["conv2d_same"], name="other")
    with pytest.raises(pytest.skip.Exception, match="unsupported: Expected a value"):
        cross("eager_static", replace(case, refused={"fbgemm": "Expected a value"}))
    for refused in ({"fbgemm": "other words"}, {"qnnpack": "Expected a value"}):
        with pytest.raises(RuntimeError, match="Expected a value"):
            cross("eager_static", replace(case, refused=refused))
