"""The modules that conversion makes: how they print, what they refuse, and older state dicts."""

import copy
from collections import OrderedDict
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.ao import quantization as tq
from torch.ao.nn import intrinsic, quantized
from torch.ao.nn.intrinsic import quantized as fused_quantized
from torch.ao.nn.quantized import dynamic
from torch.ao.nn.quantized.modules import utils

from qtest import instantiate_backend_tests, parametrize
from qtest.defects import unsupported
from qtest.graph.assertions import assert_agree, assert_preserves_float
from qtest.graph.cases import SHAPES, layer_of_rank
from qtest.graph.kernels import kernel_calls
from qtest.suites.passes import by_hand
from qtest.suites.passes.cases import cases
from qtest.suites.passes.eager.parts import as_integers, configured, leaves, observed
from qtest.suites.passes.eager.twins import TWINS, build, each_twin, float_source
from qtest.suites.passes.inputs import rows

pytestmark = pytest.mark.flow("eager")

UNSIGNED = tq.QConfig(tq.MinMaxObserver, tq.MinMaxObserver)
RANKS = (1, 2, 3)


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


@instantiate_backend_tests(only_for="fbgemm")
class TestQuantizeEager:
    """What the modules do in Python alone. One engine that has every kernel stands for all."""

    @each_twin("^dynamic_Conv")
    def test_dynamic_conv_reduces_its_range_by_default(self, name):
        """Its output is clipped to the range of its input, which these small weights keep to."""
        conv = float_source(name, stride=2, dilation=1, padding=1, output_padding=0)
        conv.weight.data /= 2
        del conv.activation_post_process
        lowered, x = TWINS[name].from_float(conv), torch.randn(SHAPES[len(conv.stride)])
        assert_agree(conv, lowered, (x,), 12)
        reduced = [any(kernel_calls(lowered, inputs)[0].arguments[2:]) for inputs in ((x,), (x, False))]
        assert reduced == [True, False]
        for other_rank in (x[0], x[None]):
            with pytest.raises(ValueError, match="Input shape must be"):
                lowered(other_rank)

    @each_twin("^(fused_)?(quantized|dynamic)_Conv(Transpose|.*3d)")
    def test_conv_without_a_kernel_for_reflection_refuses_it(self, name):
        with pytest.raises((AssertionError, ValueError), match=r'reflection padding|Only "zeros" padding'):
            build(TWINS[name], padding_mode="reflect")

    @parametrize("rank", RANKS)
    def test_transposed_conv_knows_the_padding_of_its_plain_equivalent(self, rank):
        conv = build(getattr(quantized, f"ConvTranspose{rank}d"))
        x, weight = torch.ones(1, 1, 5, 5), torch.ones(1, 1, 2, 3)
        padding = conv._input_padding([2, 3], [3, 2], [1, 3])
        assert torch.equal(
            F.conv2d(x, weight, None, 1, padding, [3, 2]),
            F.conv_transpose2d(x, weight, padding=[1, 3], dilation=[3, 2]),
        )
        with pytest.raises(ValueError, match="Input shape must be"):
            conv(as_integers(torch.ones([1] * (rank + 3))))

    @cases(
        "make",
        linear=partial(quantized.Linear, 4, 6),
        embedding=partial(quantized.Embedding, 9, 4),
        gru=partial(dynamic.GRU, 4, 6),
    )
    def test_converted_module_prints_all_children_but_its_packed_weights(self, make):
        module = make()
        packed = next(iter(module._modules))
        module.hook = nn.Sequential(nn.ReLU())
        text = repr(module)
        vars(module)[packed] = module._modules.pop(packed)
        assert text == nn.Module.__repr__(module)

    @cases(
        "make",
        conv=partial(quantized.ConvTranspose1d, 4, 6, 1),
        network=partial(dynamic.GRU, 4, 6),
        cell=partial(dynamic.GRUCell, 4, 6),
    )
    def test_converted_module_prints_that_it_has_no_bias(self, make):
        assert (repr(make(bias=False)), "bias" in repr(make())) == (
            f"{repr(make())[:-1]}, bias=False)",
            False,
        )

    @cases("qconfig, floor", int8=(tq.default_dynamic_qconfig, 25), float16=(tq.float16_dynamic_qconfig, 55))
    def test_dynamic_linear_with_relu(self, qconfig, floor):
        source = observed(intrinsic.LinearReLU(nn.Linear(4, 6), nn.ReLU()), qconfig)
        lowered = fused_quantized.dynamic.LinearReLU.from_float(source)
        assert_agree(source[0], nn.Sequential(dynamic.Linear.from_float(source)), (rows(),), floor)
        assert_preserves_float(
            nn.Sequential(dynamic.Linear.from_float(source), nn.ReLU()), lowered, (rows(),)
        )
        assert lowered.version == lowered.state_dict()._metadata[""]["version"]

    @cases(
        "bounds", low_only=(-100, 127), high_only=(-128, 100), one_below=(-128, 126), one_above=(-127, 127)
    )
    def test_weight_is_clamped_at_either_end(self, bounds):
        observer = tq.FixedQParamsObserver(1.0, 0, torch.qint8, torch.per_tensor_affine, *bounds)
        assert utils._quantize_weight(torch.tensor([-200.0, 200.0]), observer).int_repr().tolist() == list(
            bounds
        )

    @cases(
        "kind",
        float=quantized.FloatFunctional,
        fx=quantized.FXFloatFunctional,
        quantized=quantized.QFunctional,
    )
    def test_functional_joins_along_the_first_dimension_by_default(self, kind):
        x = as_integers(rows()) if kind is quantized.QFunctional else rows()
        assert kind().cat([x, x]).shape == (32, 4)

    @cases("rank", images=2, volumes=3)
    def test_batch_norm_knows_its_rank(self, rank):
        norm = getattr(quantized, f"BatchNorm{rank}d")(4)
        norm._check_input_dim(torch.ones(SHAPES[rank]))
        assert norm.affine and norm.track_running_stats
        with pytest.raises(ValueError, match="Input shape must be"):
            norm._check_input_dim(torch.ones(SHAPES[5 - rank]))

    def test_new_prelu_has_whole_slopes(self):
        weight = quantized.PReLU(0.5, 3, 6).weight
        assert (weight.shape, weight.q_scale(), weight.q_zero_point()) == ((6,), 1, 0)

    def test_table_needs_a_weight_of_its_shape_and_dtype(self):
        with pytest.raises(AssertionError, match="Shape of weight does not match"):
            quantized.Embedding(9, 4, _weight=quantized.Embedding(9, 6).weight())
        with pytest.raises(NotImplementedError, match="Unsupported dtype on quantized embedding"):
            quantized.Embedding(9, 4, dtype=torch.qint8)
