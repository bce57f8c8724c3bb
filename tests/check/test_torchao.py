"""Models from PT2E and from ``quantize_``."""

import copy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import qtest
from qtest.graph import pt2e
from qtest.graph.cases import Net, randomize_norms
from tests.check.models import has_width, places, require_defect, residual, wrong_kernel

Q = pytest.importorskip("torchao.quantization")

CONFIGS = {
    "int8": lambda: Q.Int8WeightOnlyConfig(),
    "int8_dynamic": lambda: Q.Int8DynamicActivationInt8WeightConfig(),
    "int4_groups": lambda: Q.IntxWeightOnlyConfig(torch.int4, Q.PerGroup(16)),
    "intx_dynamic": lambda: Q.Int8DynamicActivationIntxWeightConfig(),
    "float8": lambda: Q.Float8WeightOnlyConfig(),
}


def quantized(config, dtype=torch.float32, model=None):
    model = (model or nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 16))).to(dtype)
    copied = copy.deepcopy(model)
    Q.quantize_(copied, CONFIGS[config]())
    return copied, [torch.randn(3, 5, 32, dtype=dtype)], model


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("config", CONFIGS)
def test_a_healthy_model_passes(config, dtype):
    result = qtest.check(*quantized(config, dtype))
    assert (result.status, result.checked, {each.layer for each in result.layers}) == ("pass", 2, {"0", "2"})


def test_a_wrong_integer_product_is_found_and_its_script_repeats_it():
    checked = quantized("int8_dynamic")
    with wrong_kernel(torch.ops.aten._int_mm.default, lambda sums: sums + 500, has_width(64)):
        result = qtest.check(*checked)
        source = Path(result.findings[0].script).read_text()
        with pytest.raises(AssertionError, match="Scalars are not close"):
            exec(source, {})
    exec(source, {})
    assert places(result) == [("0", None)]


@pytest.mark.parametrize("config", ["int4_groups", "int8_dynamic"])
def test_wrong_scales_are_found(config):
    model, batches, float_model = quantized(config)
    model[2].weight.scale[3] *= 3
    assert places(qtest.check(model, batches, float_model)) == [("2", None)]


def test_one_huge_activation_is_no_finding():
    model, (x,), float_model = quantized("int8_dynamic")
    x[0, 0, 0] = 3e4
    qtest.check(model, [x], float_model).assert_right()


def test_a_known_defect_is_named():
    model = Net(lambda m, x: F.linear(x, m.a.weight, bias=m.a.bias), a=nn.Linear(32, 8))
    assert places(qtest.check(*quantized("int8", model=model))) == [("linear", "linear_drops_keywords")]


def with_second_reader(m, x):
    y = m.conv(x)
    return m.bn(y) + y


@pytest.mark.parametrize(
    "defect, flow, forward",
    [
        ("pt2e_folds_shared_output", pt2e.static, with_second_reader),
        ("pt2e_qat_resets_norm_arguments", pt2e.qat, lambda m, x: m.bn(m.conv(x))),
    ],
)
def test_a_defect_of_pt2e_is_named(defect, flow, forward):
    model = randomize_norms(Net(forward, conv=nn.Conv2d(4, 4, 1), bn=nn.BatchNorm2d(4, eps=0.3))).eval()
    batches = [(torch.randn(2, 4, 5, 5),)]
    result = qtest.check(flow(model, batches).reference, batches, model)
    require_defect(defect)
    assert [each.defect for each in result.findings] == [defect]


def test_an_exported_model_is_checked_paired_and_named():
    _, batches, model = residual()
    exported = pt2e.static(model, batches).reference
    result = qtest.check(exported, batches, model)
    assert result
    assert {"features.0", "features.5.shortcut.0", "scores"} <= {each.layer for each in result.layers}
    dequantize = torch.ops.quantized_decomposed.dequantize_per_channel.default
    with wrong_kernel(
        dequantize, lambda weight: weight * 1.001, lambda weight: weight.shape == (12, 8, 1, 1)
    ):
        assert places(qtest.check(exported, batches, model)) == [("features.5.shortcut.0", None)]
    with wrong_kernel(dequantize, lambda weight: weight.flip(0), lambda weight: weight.ndim == 2):
        assert places(qtest.check(exported, batches, model)) == [("scores", None)]
    model.get_submodule("features.4.body.4").eps = 0.1
    assert [layer for layer, _ in places(qtest.check(exported, batches, model))] == ["features.4.body.3"]
