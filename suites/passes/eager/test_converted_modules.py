"""The modules that conversion makes: how they print, what they refuse, and older state dicts."""

import copy
from collections import OrderedDict
from functools import partial

import pytest
import torch
from torch import nn
from torch.ao import quantization as tq
from torch.ao.nn import intrinsic, quantized
from torch.ao.nn.intrinsic import quantized as fused_quantized
from torch.ao.nn.quantized import dynamic

from qtest import instantiate_backend_tests
from qtest.defects import unsupported
from qtest.graph import qconfigs
from qtest.graph.assertions import assert_agree
from qtest.graph.cases import SHAPES, layer_of_rank
from qtest.graph.kernels import kernel_calls
from qtest.suites.passes import by_hand
from qtest.suites.passes.cases import cases
from qtest.suites.passes.eager.parts import as_integers, configured, leaves
from qtest.suites.passes.inputs import rows

pytestmark = pytest.mark.flow("eager")

UNSIGNED = tq.QConfig(tq.MinMaxObserver, tq.MinMaxObserver)
RANKS = (1, 2, 3)


def observed(module, qconfig=None, outputs=(-1.0, 4.1)):
    """As `prepare` and calibration leave a module: by default, with steps of 0.02 from a zero at 50."""
    module.activation_post_process = tq.MinMaxObserver()
    module.activation_post_process(torch.tensor(outputs))
    for part in (module, *module.children()):
        configured(part, qconfig or qconfigs.static(per_channel=False))
    return module


def fused_linear(kind, activation):
    return lambda: kind(nn.Linear(4, 6), activation())


WEIGHTED = {
    "linear": (quantized.Linear, partial(nn.Linear, 4, 6)),
    "linear_leaky_relu": (
        fused_quantized.LinearLeakyReLU,
        fused_linear(intrinsic.LinearLeakyReLU, nn.LeakyReLU),
    ),
    "linear_tanh": (fused_quantized.LinearTanh, fused_linear(intrinsic.LinearTanh, nn.Tanh)),
    "conv": (quantized.Conv2d, partial(nn.Conv2d, 4, 6, 1)),
    "conv_transpose": (quantized.ConvTranspose2d, partial(nn.ConvTranspose2d, 4, 6, 1)),
    "dynamic_linear": (dynamic.Linear, partial(nn.Linear, 4, 6)),
}
TABLES = {
    "embedding": (quantized.Embedding, partial(nn.Embedding, 9, 4)),
    "embedding_bag": (quantized.EmbeddingBag, partial(nn.EmbeddingBag, 9, 4)),
}


@instantiate_backend_tests
class TestQuantizeEagerOps:
    @cases("kind, make", **WEIGHTED, **TABLES)
    def test_conversion_needs_its_float_type_and_a_qconfig(self, kind, make):
        with pytest.raises(AssertionError, match=r"only works for|module should be"):
            kind.from_float(configured(nn.ReLU()))
        with pytest.raises(AssertionError, match="must have qconfig defined"):
            kind.from_float(make())

    @cases("kind, make", **WEIGHTED)
    def test_conversion_needs_signed_weights(self, kind, make):
        with pytest.raises(AssertionError, match=r"qint8.*got:? torch\.quint8"):
            kind.from_float(observed(make(), UNSIGNED))

    @cases("kind, make", **TABLES)
    def test_table_needs_unsigned_rows_with_float_zero_points(self, kind, make):
        with pytest.raises(AssertionError, match="only supported with float_qparams_weight_only_qconfig"):
            kind.from_float(configured(make(), UNSIGNED))
        signed = tq.float_qparams_weight_only_qconfig.weight.with_args(dtype=torch.qint8)
        with pytest.raises(AssertionError, match="The only supported dtype"):
            kind.from_float(configured(make(), tq.QConfig(None, signed)))
        table = configured(make(), tq.QConfig(None, None))
        rows_alone = (torch.arange(9),) * (2 if kind is quantized.EmbeddingBag else 1)
        assert_agree(table, kind.from_float(table), rows_alone, 40)

    @cases(
        "make, text",
        linear=(
            partial(quantized.Linear, 4, 6),
            "QuantizedLinear(in_features=4, out_features=6, scale=1.0, zero_point=0, "
            "qscheme=torch.per_tensor_affine)",
        ),
        dynamic_linear=(
            lambda: dynamic.Linear.from_float(configured(nn.Linear(4, 6), tq.QConfig(None, None))),
            "DynamicQuantizedLinear(in_features=4, out_features=6, dtype=torch.qint8, "
            "qscheme=torch.per_tensor_affine)",
        ),
        conv=(
            partial(quantized.Conv1d, 4, 6, 3),
            "QuantizedConv1d(4, 6, kernel_size=(3,), stride=(1,), scale=1.0, zero_point=0)",
        ),
        conv_with_options=(
            partial(quantized.Conv2d, 4, 6, 3, 2, 1, 4, 2),
            "QuantizedConv2d(4, 6, kernel_size=(3, 3), stride=(2, 2), scale=1.0, zero_point=0, "
            "padding=(1, 1), dilation=(4, 4), groups=2)",
        ),
        embedding=(
            partial(quantized.Embedding, 9, 4),
            "QuantizedEmbedding(num_embeddings=9, embedding_dim=4, dtype=torch.quint8, "
            "qscheme=torch.per_channel_affine_float_qparams)",
        ),
    )
    def test_converted_module_prints_its_settings(self, make, text):
        assert repr(make()) == text

    @cases(
        "make",
        softmax=quantized.Softmax,
        functional=quantized.QFunctional,
        batch_norm=partial(quantized.BatchNorm2d, 4),
        conv_transpose=partial(quantized.ConvTranspose2d, 4, 4, 1),
    )
    def test_new_module_starts_on_the_grid_of_whole_numbers(self, make):
        module = make()
        assert (module.scale, module.zero_point) == (1, 0)

    def test_converted_modules_go_by_their_float_names(self):
        layers = [
            nn.ReLU6(),
            nn.Hardswish(),
            nn.ELU(),
            nn.LeakyReLU(),
            nn.Dropout(),
            nn.LayerNorm(4),
            nn.GroupNorm(1, 4),
        ]
        layers += [layer_of_rank("InstanceNorm", rank, 4, affine=True)() for rank in RANKS]
        layers += [nn.BatchNorm2d(4), nn.BatchNorm3d(4), nn.Conv3d(1, 1, 1), nn.ConvTranspose1d(1, 1, 1)]
        lowered = tq.convert(nn.Sequential(*map(observed, layers)))
        assert leaves(lowered).split() == [f"Quantized{type(layer).__name__}" for layer in layers]

    @cases(
        "make",
        **{f"conv{rank}d": partial(getattr(quantized, f"Conv{rank}d"), 4, 4, 1) for rank in RANKS},
        **{
            f"conv{rank}d_relu": partial(getattr(fused_quantized, f"ConvReLU{rank}d"), 4, 4, 1)
            for rank in RANKS
        },
        **{f"dynamic_conv{rank}d": partial(getattr(dynamic, f"Conv{rank}d"), 4, 4, 1) for rank in RANKS},
        **{
            f"transposed{rank}d": partial(getattr(quantized, f"ConvTranspose{rank}d"), 4, 4, 1)
            for rank in (1, 2)
        },
        **{
            f"dynamic_transposed{rank}d": partial(getattr(dynamic, f"ConvTranspose{rank}d"), 4, 4, 1)
            for rank in (1, 2)
        },
        **{f"bn{rank}d_relu": partial(getattr(fused_quantized, f"BNReLU{rank}d"), 4) for rank in (2, 3)},
    )
    def test_converted_module_needs_a_batch_of_its_rank(self, make):
        module = make()
        assert module._get_name().replace("Dynamic", "") == f"Quantized{type(module).__name__}"
        with pytest.raises(ValueError, match=r"Input shape must be `\(N, C"):
            module(as_integers(rows()))

    @cases(
        "arguments, message",
        no_outputs=((4, 0, 1), "out_channels must be greater than 0"),
        inputs=((3, 4, 1, 1, 0, 1, 2), "in_channels must be divisible"),
        outputs=((4, 3, 1, 1, 0, 1, 2), "out_channels must be divisible"),
    )
    def test_converted_conv_checks_its_channels(self, arguments, message):
        with pytest.raises(ValueError, match=message):
            quantized.Conv2d(*arguments)

    @cases(
        "kind, layer, grid",
        sigmoid=(quantized.Sigmoid, nn.Sigmoid, (1 / 256, 0)),  # The only grid that qnnpack takes.
        softmax=(quantized.Softmax, partial(nn.Softmax, 0), (0.005, 51)),
        softmax_over_its_default=(quantized.Softmax, nn.Softmax, (0.005, 51)),
    )
    def test_bounded_module_converts_on_request(self, kind, layer, grid):
        x, model = as_integers(rows()), layer()
        result = kind.from_float(observed(layer(), outputs=(-grid[0] * grid[1], grid[0] * (255 - grid[1]))))(
            x
        )
        assert (result.q_scale(), result.q_zero_point()) == pytest.approx(grid)
        torch.testing.assert_close(result.dequantize(), model(x.dequantize()), atol=0.005, rtol=0)

    def test_prelu_warns_of_signed_weights(self):
        with pytest.warns(UserWarning, match="should have dtype quint8"):
            quantized.PReLU.from_float(observed(nn.PReLU()))
        with pytest.warns(UserWarning, match="should have dtype quint8"):
            quantized.PReLU.from_reference(observed(nn.PReLU()), 1.0, 0)

    def test_functional_keeps_its_grid_in_the_state_dict(self):
        source, target = (
            quantized.QFunctional.from_float(observed(quantized.FloatFunctional())),
            quantized.QFunctional(),
        )
        target.load_state_dict(source.state_dict())
        a, b = as_integers(rows() / 4), as_integers(rows() / 4)
        result = target.add_relu(a, b)
        assert (result.q_scale(), result.q_zero_point()) == pytest.approx((0.02, 50))
        torch.testing.assert_close(
            result.dequantize(), (a.dequantize() + b.dequantize()).clamp(0, 4.1), atol=0.011, rtol=0
        )
        assert target.extra_repr() == f"scale={source.scale}, zero_point=50"

    @cases(
        "kind",
        float=quantized.FloatFunctional,
        fx=quantized.FXFloatFunctional,
        quantized=quantized.QFunctional,
    )
    def test_functional_is_not_callable(self, kind):
        with pytest.raises(RuntimeError, match="not intended to use the 'forward'"):
            kind()(rows())

    @cases(
        "version, keys",
        first=(1, {"weight": "weight", "bias": "bias"}),
        second=(
            2,
            {
                "weight": "_packed_params.weight",
                "bias": "_packed_params.bias",
                "dtype": "_packed_params.dtype",
            },
        ),
    )
    def test_linear_loads_older_state_dicts(self, version, keys):
        source, target = quantized.Linear.from_float(observed(nn.Linear(4, 6))), quantized.Linear(4, 6)
        values = {"weight": source.weight(), "bias": source.bias(), "dtype": torch.qint8}
        state = OrderedDict(
            {key: values[name] for name, key in keys.items()},
            scale=torch.tensor(0.02),
            zero_point=torch.tensor(50),
        )
        state._metadata = {"": {"version": version}, "_packed_params": {"version": version}}
        target.load_state_dict(state)
        x = as_integers(rows())
        assert torch.equal(target(x).int_repr(), source(x).int_repr())

    @cases("rank", conv1d=1, conv2d=2)
    def test_dynamic_conv_pads_by_reflection(self, rank):
        """Its output is clipped to the range of its input, which these small weights keep to."""
        conv = layer_of_rank("Conv", rank, 4, 6, 3, padding=(1, 2)[:rank], padding_mode="reflect")()
        conv.weight.data /= 2
        with pytest.warns(UserWarning, match="poor numerical accuracy"):
            lowered = tq.quantize_dynamic(
                nn.Sequential(conv), {"0"}, mapping={type(conv): getattr(dynamic, f"Conv{rank}d")}
            )
        assert_agree(conv, lowered, (torch.randn(SHAPES[rank]),), 15)

    @cases(
        "make",
        **{f"conv{rank}d": layer_of_rank("Conv", rank, 4, 6, 2) for rank in RANKS},
        **{f"transposed{rank}d": layer_of_rank("ConvTranspose", rank, 4, 4, 2) for rank in (1, 2)},
    )
    def test_converted_conv_gives_back_its_weights(self, make, backend):
        conv = observed(make())
        if backend.engine == "qnnpack" and isinstance(conv, nn.Conv3d):
            unsupported("qnnpack cannot unpack the weight of a 3-D convolution")
        lowered = copy.copy(getattr(quantized, type(conv).__name__).from_float(conv))
        stored = lowered.weight().dequantize(), lowered.bias(), lowered.scale, lowered.zero_point
        torch.testing.assert_close(stored, (by_hand.snap_weight(conv.weight), conv.bias, 0.02, 50))

    @cases("version, reduces", old=(3, False), current=(4, True))
    def test_dynamic_linear_from_an_old_state_dict_keeps_its_full_range(self, version, reduces):
        lowered = dynamic.Linear.from_float(configured(nn.Linear(4, 6), tq.default_dynamic_qconfig))
        state = lowered.state_dict()
        state._metadata[""]["version"] = version
        lowered.load_state_dict(state)
        (call,) = kernel_calls(lowered, (rows(),))
        assert any(call.arguments[2:]) is reduces
