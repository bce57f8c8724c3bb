"""Lowering, on reference models written by hand: which patterns it takes, and which it must leave alone."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.ao.nn.quantized import reference
from torch.ao.quantization.fx.lower_to_fbgemm import lower_to_fbgemm

from qtest import instantiate_backend_tests
from qtest.graph.assertions import assert_agree, assert_outline
from qtest.suites.passes.cases import cases
from qtest.suites.passes.fx.parts import last_call, traced

pytestmark = pytest.mark.flow("fx")

WEIGHT_GRID = {"qscheme": torch.per_tensor_affine, "dtype": torch.qint8, "scale": 1 / 128, "zero_point": 0}


def rounded(m, x):
    return torch.quantize_per_tensor(x, m.scale, m.zero_point, torch.quint8).dequantize()


def weight(m, w):
    return torch.quantize_per_tensor(w, 1 / 128, 0, torch.qint8).dequantize()


def anew(x, dtype=torch.quint8):
    return torch.quantize_per_tensor_dynamic(x, dtype, True).dequantize()


def half(x):
    return x.to(torch.half).dequantize()


def written(function):
    """The reference model of a function of 4 by 4 values. Its grid covers -4 to 4 in 7 bits."""
    parts = {
        "w": torch.rand(4, 4) - 0.5,
        "kernel": torch.rand(4, 4, 1) - 0.5,
        "relu": nn.ReLU(),
        "elu": nn.ELU(),
    }
    parts["linear"] = reference.Linear(4, 4, weight_qparams=WEIGHT_GRID)
    return traced(function, **parts, buffers={"scale": torch.tensor(1 / 16), "zero_point": torch.tensor(64)})


def lower(model, **options):
    return lower_to_fbgemm(copy.deepcopy(model), {}, model.scopes, **options)


@instantiate_backend_tests(only_for="fbgemm")
class TestQuantizeFx:
    """Which kernels are chosen does not depend on the engine."""

    @cases(
        "function, expected",
        method=(lambda m, x: rounded(m, rounded(m, x).relu()), "q relu dq"),
        function=(lambda m, x: rounded(m, torch.flatten(rounded(m, x))), "q flatten dq"),
        module=(lambda m, x: rounded(m, m.relu(rounded(m, x))), "q ReLU dq"),
        by_keyword=(lambda m, x: rounded(m, torch.flatten(input=rounded(m, x))), "q flatten dq"),
        unknown_method=(lambda m, x: rounded(m, rounded(m, x).sin()), "q dq sin q dq"),
        after_another_method=(lambda m, x: rounded(m, x.sin().relu()), "sin relu q dq"),
        list_with_a_float=(lambda m, x: rounded(m, torch.cat([rounded(m, x), x.sin()])), "q dq sin cat q dq"),
        sum=(
            lambda m, x: rounded(m, m.relu(rounded(m, x) + rounded(m, -x / 2))),
            "q neg truediv q add_relu dq",
        ),
        sum_with_a_float=(lambda m, x: rounded(m, rounded(m, x) + x), "q dq add q dq"),
        sum_of_floats=(lambda m, x: rounded(m, x + 1), "add q dq"),
        sizes=(
            lambda m, x: x.reshape(rounded(m, x).shape[0], rounded(m, x).size(1)),
            "q getattr getitem q size reshape",
        ),
        sizes_of_floats=(
            lambda m, x: x.reshape(x[:2].t().shape[1], x[:2].t().size(0), -1),
            "getitem t getattr getitem getitem t size reshape",
        ),
        half=(lambda m, x: half(half(x).relu()), "to relu dq"),
        half_bounded=(lambda m, x: half(half(x).tanh()), "to dq tanh to dq"),
        half_rescaling=(lambda m, x: half(m.elu(half(F.elu(half(x))))), "to dq elu to dq ELU to dq"),
        other_cast=(lambda m, x: rounded(m, x).relu().to(torch.double), "q dq relu to"),
        cast_by_keyword=(lambda m, x: rounded(m, x).relu().to(dtype=torch.half), "q dq relu to"),
        weight_in_half=(
            lambda m, x: rounded(m, F.linear(rounded(m, x), half(m.w))),
            "q dq to dq linear q dq",
        ),
        weight_in_float=(lambda m, x: rounded(m, F.linear(rounded(m, x), m.w)), "q dq linear q dq"),
        conv1d_by_keyword=(
            lambda m, x: rounded(
                m,
                F.conv1d(
                    rounded(m, x[None]),
                    weight(m, m.kernel),
                    None,
                    stride=[2],
                    padding=[0],
                    dilation=[1],
                    groups=1,
                ),
            ),
            "getitem q conv1d dq",
        ),
        transposed_by_keyword=(
            lambda m, x: rounded(
                m,
                F.conv_transpose1d(
                    rounded(m, x[None]), weight(m, m.kernel), None, 2, 0, 1, dilation=[1], groups=1
                ),
            ),
            "getitem q conv_transpose1d dq",
        ),
        dynamic_module=(lambda m, x: m.linear(anew(x)), "DynamicQuantizedLinear"),
        dynamic_module_on_a_fixed_grid=(
            lambda m, x: m.linear(rounded(m, x)),
            "q dq QuantizedLinear(Reference)",
        ),
        dynamic_relu=(lambda m, x: m.relu(F.linear(anew(x), weight(m, m.w))), "linear_relu_dynamic"),
        dynamic_on_a_fixed_grid=(lambda m, x: F.linear(rounded(m, x), weight(m, m.w)), "q dq q dq linear"),
    )
    def test_pattern_is_lowered_only_if_whole(self, function, expected):
        model = written(function)
        lowered = lower(model)
        assert_outline(lowered, expected)
        assert_agree(model, lowered, (torch.randn(4, 4).clamp(-2, 2),), 20)

    @cases(
        "function, message",
        dtypes=(lambda m, x: F.linear(anew(x, torch.qint8), weight(m, m.w)), "dtype combination"),
        operator=(lambda m, x: F.conv1d(anew(x), weight(m, m.kernel)), "corresponding quantized function"),
    )
    def test_dynamic_function_without_a_kernel_says_so(self, function, message, capsys):
        assert last_call(lower(written(function))).target in (F.linear, F.conv1d)
        assert f"Didn't find {message}" in capsys.readouterr().out

    def test_kernel_keeps_the_stack_of_its_float_operator(self):
        model = written(lambda m, x: rounded(m, F.elu(rounded(m, x))))
        (node,) = model.graph.find_nodes(op="call_function", target=F.elu)
        node.stack_trace = "here"
        assert last_call(lower(model)).args[0].stack_trace == "here"

    def test_original_weight_without_a_bias_is_kept_beside_none(self):
        model = written(lambda m, x: F.linear(anew(x), weight(m, m.w)))
        (kept,) = lower(model, keep_original_weights=True).original_weights_lookup.values()
        torch.testing.assert_close(kept, [model.w, None])
