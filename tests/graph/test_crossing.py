"""The crossing finds planted faults, and a known defect excuses itself and nothing else."""

from dataclasses import replace

import pytest
import torch
from torch.ao.nn import quantized

from qtest.catalog.models import MODELS
from qtest.catalog.models.architectures import EMBEDDING, RECURRENT
from qtest.defects import catalog
from qtest.generation import running
from qtest.generation.backends import Backend
from qtest.graph import flows, nodes
from qtest.graph.cases import Net
from qtest.graph.crossing import Trial, cross
from qtest.graph.sharing import shared_stages

pytestmark = pytest.mark.usefixtures("fbgemm")

ALL = (*MODELS, *RECURRENT, EMBEDDING)
CASES = {case.name: case for case in ALL}
FLOWS = flows.STATIC + flows.WEIGHTS_AHEAD + flows.PT2E


def test_case_names_are_unique():
    assert len(CASES) == len(ALL)


def test_exceptions_name_real_flows():
    known = {*FLOWS, *(flow.partition("_")[0] for flow in FLOWS)}
    assert {flow for case in ALL for flow in case.except_in} <= known


def test_no_trigger_is_stale():
    unmet = {
        (defect.id, where) for defect in (*catalog("passes"), *catalog("kernels")) for where in defect.models
    }
    for case in MODELS:
        traced = nodes.trace(case.model(), case.batches()[0])
        flows_of_case = [flow for flow in FLOWS if case.kernels_in(flow) is not None]
        unmet = {
            (name, where)
            for name, where in unmet
            if not (any(map(where.applies_to, flows_of_case)) and where.nodes(traced))
        }
    assert not unmet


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


def test_known_defect_is_an_expected_failure_whatever_the_case_is_called():
    with pytest.raises(pytest.xfail.Exception, match="fixed_qparams_break_reduce_range"):
        cross("eager_static", replace(CASES["sigmoid_between_conv2d"], name="other"))


def test_known_defect_hides_no_other_failure():
    with pytest.raises(AssertionError, match="wrong kernels"):
        cross("eager_static", replace(CASES["sigmoid_between_conv2d"], kernels="conv2d"))


@pytest.mark.parametrize(
    "engine, case, layer",
    [
        ("fbgemm", "prelu", quantized.PReLU),
        ("fbgemm", "instance_norm2d_running_stats", quantized.InstanceNorm2d),
        ("qnnpack", "relu6", quantized.ReLU6),
    ],
)
def test_excuse_does_not_cover_zeros(engine, case, layer, monkeypatch):
    monkeypatch.setattr(torch.backends.quantized, "engine", engine)
    assert Trial.of("eager_static", CASES[case]).judge()
    forward = layer.forward
    monkeypatch.setattr(layer, "forward", lambda self, x: forward(self, x).fill_(0))
    with pytest.raises(AssertionError, match="far from the float model") as failure:
        cross("eager_static", CASES[case])
    assert failure.value.__notes__[0].startswith("Not as known")


def test_workaround_must_pass(monkeypatch):
    assert Trial.of("fx_static", CASES["add_alpha"]).judge()
    monkeypatch.setattr(nodes, "add_before", lambda *arguments, on: None)
    with pytest.raises(AssertionError, match="differs from the model"):
        cross("fx_static", CASES["add_alpha"])


def test_engines_share_what_does_not_depend_on_them(monkeypatch):
    def prepared_on(engine, flow="eager_static"):
        monkeypatch.setattr(torch.backends.quantized, "engine", engine)
        return shared_stages(flow, "shared", case.model(), case.batches()).prepared

    case = CASES["linear"]
    first = prepared_on("x86")
    assert prepared_on("fbgemm") is first
    assert prepared_on("fbgemm") is not first, "a second try starts anew"
    assert prepared_on("qnnpack") is not first, "its qconfig differs"
    assert prepared_on("x86", "fx_dynamic") is not prepared_on("fbgemm", "fx_dynamic"), (
        "it asks for the engine"
    )


def test_only_the_stated_refusal_is_a_skip():
    case = CASES["conv2d_same"]
    with pytest.raises(pytest.skip.Exception, match="unsupported: Expected a value"):
        cross("eager_static", replace(case, refused={"fbgemm": "Expected a value"}))
    for refused in ({"fbgemm": "other words"}, {"qnnpack": "Expected a value"}):
        with pytest.raises(pytest.xfail.Exception, match="conv_padding_same"):
            cross("eager_static", replace(case, refused=refused))


def test_backend_of_another_device_is_not_tested_on_the_cpu():
    with (
        running.changed(backend=Backend("other", device="meta")),
        pytest.raises(pytest.skip.Exception, match="meta"),
    ):
        cross("eager_static", CASES["linear"])


def test_model_that_fx_cannot_trace_fails_with_its_own_fault():
    def build():
        return Net(lambda m, x: m.a(x) if x.dim() == 2 else x, a=torch.nn.Linear(4, 4))

    with pytest.raises(AssertionError, match="wrong kernels"):
        cross("script_traced", replace(CASES["linear"], build=build, kernels="conv2d"))
