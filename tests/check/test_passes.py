"""A layer that computes another function than its float partner is a finding, and rounding never is."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.ao import quantization as tq
from torch.ao.quantization._equalize import equalize

import qtest
from qtest.checking.pass_faults import PREDICTIONS
from qtest.defects import catalog
from qtest.graph import eager, fx, qconfigs
from qtest.graph.cases import Net
from qtest.graph.diagnosis import first_divergence
from tests.check.models import perceptron, places, require_defect, residual, through

IMAGES = (2, 4, 6, 6)


def conv():
    return nn.Conv2d(4, 4, 1)


def in_place_statement(m, x):
    y = m.a(x)
    y.relu_()
    return m.b(y)


DEFECTIVE = {
    "fx_add_alpha": ("add", lambda: Net(lambda m, x: torch.add(m.a(x), x, alpha=3), a=conv())),
    "fx_drops_in_place_statement": ("relu", lambda: Net(in_place_statement, a=conv(), b=conv())),
    "fuse_fx_shared_conv": (
        "a",
        lambda: Net(lambda m, x: m.bn(m.a(x)) + m.a(x), a=conv(), bn=nn.BatchNorm2d(4)),
    ),
    "instance_norm_drops_running_stats": (
        "1",
        lambda: nn.Sequential(conv(), nn.InstanceNorm2d(4, affine=True, track_running_stats=True), conv()),
    ),
}


@pytest.mark.parametrize("defect", DEFECTIVE)
def test_a_defect_of_a_pass_is_named(defect):
    require_defect(defect)
    layer, build = DEFECTIVE[defect]
    result = qtest.check(*through("fx_static", build(), *IMAGES))
    assert places(result) == [(layer, defect)]
    assert result.findings[0].workaround


def shared(m, x):
    return m.bn(m.a(x)) + m.a(x * 0.5)


@pytest.mark.parametrize(
    "defect, flow, build, shape",
    [
        (
            "jit_folds_bn_into_shared_conv",
            "script_static",
            lambda: Net(shared, a=conv(), bn=nn.BatchNorm2d(4)),
            IMAGES,
        ),
        (
            "fuse_linear_bn_wrong_axis",
            "eager_static",
            lambda: nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6)),
            (3, 6, 4),
        ),
    ],
)
def test_a_wrong_fold_of_another_flow_is_named(defect, flow, build, shape):
    require_defect(defect)
    assert [each.defect for each in qtest.check(*through(flow, build(), *shape)).findings] == [defect]


def test_a_reference_model_that_pads_with_zeros_is_named():
    require_defect("reference_conv_ignores_padding_mode")
    model, batches = (
        nn.Sequential(nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect")),
        [(torch.randn(IMAGES),)],
    )
    result = qtest.check(fx.static(model.eval(), batches).reference, batches, model)
    assert places(result) == [("0", "reference_conv_ignores_padding_mode")]


def test_two_equal_calls_that_a_pass_has_merged_are_no_finding():
    model = Net(lambda m, x: m.a(x).relu() + m.a(x), a=nn.Linear(8, 8))
    qtest.check(*through("script_dynamic", model, 9, 8)).assert_right()


def test_every_prediction_is_of_a_recorded_defect():
    assert {each.defect for each in PREDICTIONS} <= {each.id for each in catalog()}


@pytest.mark.parametrize("flow", ["fx_static", "eager_static", "script_traced"])
@pytest.mark.parametrize(
    "norm, change",
    [
        ("features.5.shortcut.1", lambda bn: setattr(bn, "eps", 0.3)),
        ("features.4.body.1", lambda bn: bn.running_mean.zero_()),
    ],
)
def test_a_wrong_fold_in_a_branch_is_found_once(flow, norm, change):
    quantized, batches, model = residual(flow)
    change(model.get_submodule(norm))
    assert places(qtest.check(quantized, batches, model)) == [(f"{norm[:-1]}0", None)]


def test_the_first_diverging_layer_of_a_residual_network_is_in_its_branch():
    quantized, (batch,), model = residual()
    model.get_submodule("features.5.shortcut.1").bias.data += 0.5
    assert first_divergence(model, quantized, batch, 20).startswith("features.5.shortcut.0 (")


@pytest.mark.parametrize("flow", ["fx_static", "eager_dynamic"])
def test_a_lost_last_layer_is_found(flow):
    quantized, batches, model = perceptron(flow)
    assert places(qtest.check(quantized, batches, model.append(nn.Tanh()))) == [("4", None)]


def test_another_weight_is_found_in_a_dynamic_layer():
    quantized, batches, model = perceptron("eager_dynamic")
    model[2].weight.data[3] *= -1
    assert places(qtest.check(quantized, batches, model)) == [("2", None)]


def test_a_swapped_operand_is_found():
    layers = {name: conv() for name in "abc"}
    right, wrong = (
        Net(lambda m, x, n=name: m.c(m.a(x)) + getattr(m, n)(x) + m.b(x), **layers) for name in "ab"
    )
    quantized, batches, _ = through("fx_static", wrong, *IMAGES)
    assert qtest.check(quantized, batches, right).findings


@pytest.mark.parametrize("seed", range(6))
def test_no_loss_from_rounding_or_clipping_is_a_finding(engine, seed):
    engine("qnnpack" if seed % 2 else "fbgemm")
    torch.manual_seed(seed)
    _, batches, model = residual()
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            layer.weight.data.view(-1)[0] *= 10 ** (3 * torch.rand(()))
    calibration = [(batches[0][0] * 10 ** (2 * torch.rand(()) - 1.5),)]
    narrow = tq.MinMaxObserver.with_args(
        dtype=torch.qint8, qscheme=torch.per_tensor_symmetric, quant_min=-8, quant_max=7
    )
    quantized = eager.static(model, calibration, qconfigs.static()._replace(weight=narrow)).lowered
    result = qtest.check(quantized, batches, model)
    assert result
    assert result.sqnr < 25


def test_equalized_layers_are_no_finding():
    _, batches, model = perceptron()
    model[0].weight.data *= torch.logspace(-1, 1, 24)[:, None]
    result = qtest.check(
        fx.static(equalize(copy.deepcopy(model), [["0", "2"]]), batches).lowered, batches, model
    )
    assert result
    assert result.notes == ["Not compared with the float model: 2 layers (0, 2)."]


def test_writes_through_views_numbers_and_noise_are_followed():
    def forward(m, x):
        y, joined = m.a(x), torch.zeros(len(x), 16)
        joined[:, :8], joined[:, 8:] = y, m.b(y).relu_()
        y[0] *= 2
        return m.c(joined) / y.abs().max().item() + F.dropout(y, 0.1) + torch.randn_like(y) / 100

    model = Net(forward, a=nn.Linear(8, 8), b=nn.Linear(8, 8), c=nn.Linear(16, 8))
    result = qtest.check(tq.quantize_dynamic(model), [torch.randn(9, 8)], model)
    assert result
    assert {each.layer for each in result.layers if result.sqnr - 3 < each.sqnr < 100} == {"a", "b", "c"}


def test_a_layer_that_is_taken_apart_is_ranked_as_one():
    attention = nn.MultiheadAttention(8, 2)
    model = Net(
        lambda m, x: m.out(m.attention(*[m.quant(x)] * 3)[0]),
        quant=tq.QuantStub(),
        attention=attention,
        out=tq.DeQuantStub(),
    ).eval()
    x, quantized = torch.randn(5, 2, 8), copy.deepcopy(model)
    quantized.qconfig = qconfigs.static()
    tq.prepare(quantized, inplace=True)(x)
    result = qtest.check(tq.convert(quantized), [x], model)
    assert result
    assert [each.layer for each in result.layers] == ["attention"]
