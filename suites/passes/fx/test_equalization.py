"""Input-weight equalization moves range from a layer's inputs into its weights, and keeps the result."""

import copy
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.ao.quantization import QConfigMapping
from torch.ao.quantization.fx import _equalize as equalize
from torch.ao.quantization.quantize_fx import convert_fx, convert_to_reference_fx, prepare_fx

from qtest import instantiate_backend_tests, instantiate_parametrized_tests
from qtest.catalog.defects.passes import equalization as defects
from qtest.defects import known
from qtest.graph import qconfigs
from qtest.graph.assertions import assert_outline, assert_preserves_float
from qtest.graph.cases import Net
from qtest.graph.diagnosis import sqnr
from qtest.graph.structure import outline
from qtest.suites.passes import by_hand
from qtest.suites.passes.cases import cases
from qtest.suites.passes.fx.parts import everywhere, observed

pytestmark = pytest.mark.flow("fx")


def uneven(*shape):
    """Channels whose ranges differ a hundredfold, which is what equalization is for."""
    return (torch.randn(shape) + 0.3) * torch.logspace(-1, 1, shape[1]).reshape(-1, *[1] * (len(shape) - 2))


def column_ranges(tensor):
    columns = tensor.detach().transpose(0, 1).flatten(1)
    return columns.amax(1) - columns.amin(1)


def scales(x, weight):
    return (column_ranges(weight) / column_ranges(x)).sqrt()


def prepare(model, x, **options):
    config = everywhere(equalize.default_equalization_qconfig)
    return observed(copy.deepcopy(model), x, _equalization_config=config, **options)


def functions(forward, first=(6, 4), second=(3, 6), **names):
    weights = {"w": torch.randn(first), "v": torch.randn(second)}
    return Net(forward, **weights, bias=torch.randn(6), last_bias=torch.randn(3), **names).as_buffers()


def with_bias_unscaled(model, x):
    model.b /= scales(F.linear(x, model.w, model.b), model.v)
    return model


def with_input_unscaled(model, x):
    model[1].weight.data /= scales(x.relu(), model[1].weight)
    return model


def linears(*between, bias=True):
    return nn.Sequential(nn.Linear(4, 6, bias), *(make() for make in between), nn.Linear(6, 3))


def convs(rank, *between):
    conv = getattr(nn, f"Conv{rank}d")
    return nn.Sequential(conv(4, 6, 2), *(make() for make in between), conv(6, 3, 1))


def conv2d(x, weight, bias):
    return F.conv2d(x, weight, bias, (1, 1), (0, 0), (1, 1), 1)


ROWS = (32, 4)
each_model = cases(
    "build, shape, multiplications",
    linears=(linears, ROWS, 1),
    linears_without_bias=(partial(linears, bias=False), ROWS, 1),
    linear_relu=(partial(linears, nn.ReLU), ROWS, 1),
    float_between=(partial(linears, nn.GELU), ROWS, 2),
    conv1d=(partial(convs, 1), (8, 4, 5), 1),
    conv2d_relu=(partial(convs, 2, nn.ReLU), (4, 4, 5, 5), 1),
    conv3d=(partial(convs, 3), (2, 4, 3, 4, 4), 1),
    functional=(
        lambda: functions(lambda m, x: F.linear(F.linear(x, m.w, m.bias), m.v, m.last_bias)),
        ROWS,
        1,
    ),
    functional_relu=(
        lambda: functions(lambda m, x: F.linear(F.relu(F.linear(x, m.w, m.bias)), m.v, None)),
        ROWS,
        1,
    ),
    functional_relu_module=(
        lambda: functions(lambda m, x: F.linear(m.relu(F.linear(x, m.w, None)), m.v, None), relu=nn.ReLU()),
        ROWS,
        1,
    ),
    functional_conv=(
        lambda: functions(lambda m, x: conv2d(conv2d(x, m.w, m.bias), m.v, None), (6, 4, 2, 2), (3, 6, 1, 1)),
        (4, 4, 5, 5),
        1,
    ),
)


@instantiate_backend_tests
class TestQuantizeFxModels:
    def test_equalization_rescues_uneven_inputs(self):
        model, x = nn.Sequential(nn.Linear(4, 16, bias=False)).eval(), uneven(64, 4)
        model[0].weight.data /= torch.logspace(-1, 1, 4)
        mapping = qconfigs.static_mapping()
        plain = convert_fx(observed(copy.deepcopy(model), x, mapping=mapping))
        equalized = convert_fx(prepare(model, x, mapping=mapping))
        assert_outline(equalized, "mul q QuantizedLinear dq")
        assert sqnr(model(x), equalized(x)) > max(25, sqnr(model(x), plain(x)) + 6)

    def test_equalization_is_chosen_for_the_worst_layers(self):
        model, x = linears().eval(), uneven(*ROWS)
        lowered = convert_fx(prepare(model, x, mapping=qconfigs.static_mapping()))
        by_layer = equalize.get_layer_sqnr_dict(observed(copy.deepcopy(model), x), lowered, x)
        assert float(by_layer["1"]) == pytest.approx(sqnr(model(x), lowered(x)), abs=0.01)
        chosen = equalize.get_equalization_qconfig_dict({"a": 30.0, "b": 10.0, "c": 20.0}, 2)
        assert chosen == {"module_name": [(name, equalize.default_equalization_qconfig) for name in "bc"]}


@instantiate_parametrized_tests
class TestQuantizeFx:
    @each_model
    def test_equalization_preserves_the_result(self, build, shape, multiplications):
        model, x = build().eval(), uneven(*shape)
        equalized = equalize._convert_equalization_ref(prepare(model, x))
        calls = outline(equalized).split()
        assert (calls.count("mul"), [call for call in calls if "Equalization" in call]) == (
            multiplications,
            [],
        )
        assert_preserves_float(model, equalized, (x,))

    @cases(
        "build, weights",
        modules=(linears, lambda m: (m.get_submodule("0").weight, m.get_submodule("1").weight)),
        functions=(
            lambda: functions(lambda m, x: F.linear(F.linear(x, m.w, None), m.v, None)),
            lambda m: (m.w, m.v),
        ),
    )
    def test_equalized_weights(self, build, weights):
        model, x = build().eval(), uneven(*ROWS)
        first, second = weights(model)
        hidden = model[0](x) if isinstance(model, nn.Sequential) else F.linear(x, first)
        own, following = scales(x, first), scales(hidden, second)
        equalized = equalize._convert_equalization_ref(prepare(model, x))
        torch.testing.assert_close(weights(equalized), (first / own * following[:, None], second / following))
        by_hand.assert_on_grid(*equalized.activation_post_process_0.calculate_qparams(), x * own)

    def test_equalized_functional_weight_is_observed_anew(self):
        model, x = functions(lambda m, x: F.linear(x, m.w, None)).eval(), uneven(*ROWS)
        model.w.data *= 100
        reference = convert_to_reference_fx(prepare(model, x))
        (_, weight_node, _) = reference.graph.find_nodes(op="call_function", target=torch.quantize_per_tensor)
        scale = reference.get_buffer(weight_node.args[1].target)
        assert float(scale) == pytest.approx(
            float((model.w / scales(x, model.w)).abs().max()) / 127.5, rel=1e-4
        )

    def test_equalization_leaves_branches_alone(self):
        model = Net(lambda m, x: m.a(x) + m.b(x), a=nn.Linear(4, 4), b=nn.Linear(4, 4))
        with pytest.warns(UserWarning, match="Cannot equalize . because it is part of a branch"):
            assert "Equalization" not in outline(prepare(model, uneven(*ROWS)))

    def test_equalization_dictionary_is_deprecated(self):
        config = {"module_name": [("1", equalize.default_equalization_qconfig)]}
        with pytest.warns(FutureWarning, match="for equalization is deprecated"):
            prepared = observed(linears(), uneven(*ROWS), _equalization_config=config)
        assert_outline(prepared, "obs0 Linear obs1 _InputEqualizationObserver Linear obs2")

    def test_equalization_scale_over_batches(self):
        inputs, weights = equalize.input_equalization_observer(), equalize.weight_equalization_observer()
        inputs(torch.tensor([[1.0, 0.0, 5.0, 2.0], [3.0, 8.0, 5.0, 3.0]]))
        inputs(torch.tensor([[-1.0, 2.0, 5.0, 4.0]]))
        weights(torch.tensor([[-6.0, 1.0, 1.0, 7.0], [10.0, 3.0, 2.0, 7.0]]))
        scale = equalize.calculate_equalization_scale(inputs, weights)
        assert scale.tolist() == [2.0, 0.5, 1.0, 1.0]  # A constant column is left alone.
        inputs.set_equalization_scale(scale)
        assert [float(bound) for bound in inputs.calculate_scaled_minmax()] == [-2.0, 6.0]

    def test_equalization_before_calibration_changes_nothing(self):
        model, x = linears().eval(), uneven(*ROWS)
        config = everywhere(equalize.default_equalization_qconfig)
        prepared = prepare_fx(copy.deepcopy(model), everywhere(), (x,), _equalization_config=config)
        with pytest.warns(UserWarning) as caught:
            assert_preserves_float(model, equalize._convert_equalization_ref(prepared), (x,))
        messages = " ".join(str(warning.message) for warning in caught)
        assert "Must run observer before" in messages and "Must call calculate_equalization_scale" in messages

    @cases(
        "observer", input=equalize.input_equalization_observer, weight=equalize.weight_equalization_observer
    )
    @cases("rank", vector=1, rank_6=6)
    def test_equalization_refuses_other_ranks(self, observer, rank):
        with pytest.raises(ValueError, match="only supports Linear and Conv"):
            observer()(torch.ones((2,) * rank))

    def test_equalization_refuses_bad_settings(self):
        with pytest.raises(TypeError, match="must be per-tensor"):
            equalize._InputEqualizationObserver(qscheme=torch.per_channel_affine)
        inputs, weights = equalize._InputEqualizationObserver(), equalize._WeightEqualizationObserver()
        for arguments in ({"input_activation": inputs}, {"weight": weights}):
            with pytest.raises(ValueError, match="received observer instance"):
                equalize.EqualizationQConfig(**arguments)
        inputs(torch.randn(3, 4)), weights(torch.randn(3, 5))
        with pytest.raises(ValueError, match="same column dimension"):
            equalize.calculate_equalization_scale(inputs, weights)

    @cases(
        "build, shape, defect, mistake",
        parameters=(
            lambda: Net(lambda m, x: F.linear(x, m.w, None), w=torch.randn(6, 4)),
            ROWS,
            defects.equalization_rejects_parameters,
            None,
        ),
        bias_named_otherwise=(
            lambda: functions(lambda m, x: F.linear(F.linear(x, m.w, m.b), m.v, None), b=torch.randn(6)),
            ROWS,
            defects.equalization_misses_functional_bias,
            with_bias_unscaled,
        ),
        relu_first=(
            lambda: nn.Sequential(Net(lambda m, x: F.relu(x)), nn.Linear(4, 6)),
            ROWS,
            defects.equalization_after_relu,
            with_input_unscaled,
        ),
        depthwise=(
            lambda: nn.Sequential(nn.Conv2d(4, 4, 2, groups=4)),
            (4, 4, 5, 5),
            defects.equalization_wrong_columns,
            None,
        ),
        linear_on_rank_3=(
            lambda: nn.Sequential(nn.Linear(4, 6)),
            (8, 5, 4),
            defects.equalization_wrong_columns,
            None,
        ),
    )
    def test_equalization_of_other_topologies(self, build, shape, defect, mistake):
        model, x = build().eval(), uneven(*shape)

        def assert_equalized_to(expected):
            assert_preserves_float(expected, equalize._convert_equalization_ref(prepare(model, x)), (x,))

        with known(
            defect, instead=mistake and (lambda: assert_equalized_to(mistake(copy.deepcopy(model), x)))
        ):
            assert_equalized_to(model)

    def test_equalization_observers_start_with_their_settings_and_no_scale(self):
        options = {
            "dtype": torch.int8,
            "qscheme": torch.per_tensor_symmetric,
            "quant_min": -7,
            "quant_max": 5,
        }
        inputs, weights = (
            equalize._InputEqualizationObserver(**options),
            equalize._WeightEqualizationObserver(**options),
        )
        for outer, inner in ((inputs, inputs.input_obs), (weights, weights.weight_col_obs)):
            assert (outer.dtype, outer.qscheme, outer.equalization_scale) == (
                torch.int8,
                options["qscheme"],
                1,
            )
            assert {name: getattr(inner, name) for name in options} == options | {
                "qscheme": torch.per_channel_symmetric
            }
        assert weights.ch_axis == weights.weight_col_obs.ch_axis
        assert equalize._InputEqualizationObserver().input_obs.qscheme == torch.per_channel_affine

    @cases("widths", one_input=(1, 2, 3), one_between=(2, 1, 3))
    def test_equalization_of_a_single_column(self, widths):
        """A scale of one element must not pass for the 1 that means no scale."""
        model, x = nn.Sequential(*map(nn.Linear, widths, widths[1:])).eval(), uneven(32, widths[0])
        equalized = equalize._convert_equalization_ref(prepare(model, x))
        torch.testing.assert_close(
            equalized.get_submodule("1").weight, model[1].weight / scales(model[0](x), model[1].weight)
        )
        assert_preserves_float(model, equalized, (x,))

    def test_equalization_leaves_a_column_that_is_constant_on_both_sides(self):
        inputs, weights = equalize.input_equalization_observer(), equalize.weight_equalization_observer()
        inputs(torch.ones(2, 2)), weights(torch.ones(2, 2))
        assert equalize.calculate_equalization_scale(inputs, weights).tolist() == [1, 1]

    def test_equalization_by_type_reaches_a_fused_module_beside_a_float_branch(self):
        model = Net(lambda m, x: (m.relu(m.a(x)), x.sin()), a=nn.Linear(4, 4), relu=nn.ReLU())
        config = {
            "object_type": [(kind, equalize.default_equalization_qconfig) for kind in (nn.Linear, nn.ReLU)]
        }
        mapping = everywhere().set_object_type("sin", None)
        prepared = prepare_fx(model, mapping, (), _equalization_config=QConfigMapping.from_dict(config))
        assert_outline(prepared, "obs0 _InputEqualizationObserver LinearReLU obs1 sin")
