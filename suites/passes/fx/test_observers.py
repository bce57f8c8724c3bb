"""Where `prepare_fx` puts observers, which of them are shared, and what they end up measuring."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.ao import quantization as tq
from torch.ao.nn.quantized import FloatFunctional
from torch.ao.quantization.backend_config import (
    BackendConfig,
    BackendPatternConfig,
    DTypeConfig,
    DTypeWithConstraints,
)
from torch.ao.quantization.fx.custom_config import PrepareCustomConfig
from torch.ao.quantization.quantize_fx import convert_to_reference_fx, prepare_fx, prepare_qat_fx

from qtest import instantiate_parametrized_tests
from qtest.graph.assertions import assert_outline
from qtest.graph.cases import Net
from qtest.graph.stages import tensors
from qtest.graph.structure import outline
from qtest.suites.passes import by_hand
from qtest.suites.passes.cases import cases
from qtest.suites.passes.fx.parts import PLAIN, backend_of, everywhere, observed
from qtest.suites.passes.inputs import images, rows

pytestmark = pytest.mark.flow("fx")

SEVEN_BITS = {"quant_min_lower_bound": 0, "quant_max_upper_bound": 127}


def net(function):
    layers = {
        "a": nn.Conv2d(4, 4, 1),
        "b": nn.Conv2d(4, 4, 1),
        "pool": nn.MaxPool2d(2),
        "ff": FloatFunctional(),
    }
    return Net(function, w=torch.randn(6, 6), v=torch.randn(6), **layers)


def masked(m, x):
    return m.a(x).masked_fill((x > 0).contiguous(), 1.0)


def sized(m, x):
    y = m.a(x)
    return y.view(y.size(0) * 2, -1) + (y.shape[1] + y.ndim)


def linear_backend(activation, weight=torch.qint8, bias=torch.float):
    dtypes = DTypeConfig(activation, activation, weight, bias)
    pattern = BackendPatternConfig(F.linear).set_dtype_configs([dtypes])
    return BackendConfig().set_backend_pattern_config(
        pattern._set_input_type_to_index({"weight": 1, "bias": 2})
    )


def outline_on(backend, qconfig):
    model = Net(lambda m, x: F.linear(x, m.w, m.b), w=torch.randn(6, 4), b=torch.randn(6))
    return outline(observed(model, rows(), mapping=everywhere(qconfig), backend_config=backend))


def with_activation(observer, **options):
    return PLAIN._replace(activation=observer.with_args(**options))


def sigmoid_grid(scale=1 / 256, zero_point=0):
    return with_activation(tq.FixedQParamsObserver, scale=scale, zero_point=zero_point)


@instantiate_parametrized_tests
class TestQuantizeFx:
    @cases(
        "forward, expected",
        chain=(lambda m, x: m.b(m.a(x)), "obs0 Conv2d obs1 Conv2d obs2"),
        one_for_two_users=(lambda m, x: m.a(x) * m.b(x), "obs0 Conv2d obs1 Conv2d obs2 mul obs3"),
        none_inside_a_pattern=(lambda m, x: F.relu(m.a(x) + x), "obs0 Conv2d obs1 add relu obs2"),
        pool_shares=(lambda m, x: m.pool(m.a(x)), "obs0 Conv2d obs1 MaxPool2d obs1"),
        pool_shares_with_the_input=(lambda m, x: m.a(m.pool(x)), "obs0 MaxPool2d obs0 Conv2d obs1"),
        cat_shares_all=(lambda m, x: torch.cat([m.a(x), m.b(x)]), "obs0 Conv2d obs1 Conv2d obs1 cat obs1"),
        cat_by_keyword=(lambda m, x: torch.cat(tensors=(x, x)), "obs0 cat"),
        scalar_shares=(lambda m, x: 2 * m.a(x), "obs0 Conv2d obs1 mul obs1"),
        float_operator=(lambda m, x: m.b(m.a(x).sin().cos()), "obs0 Conv2d obs1 sin cos obs2 Conv2d obs3"),
        weight_but_not_bias=(lambda m, x: F.linear(x, m.w, m.v), "obs0 obs1 linear obs2"),
        weight_by_keyword=(lambda m, x: F.linear(x, weight=m.w, bias=m.v), "obs0 obs1 linear obs2"),
        not_a_mask=(masked, "obs0 Conv2d obs1 gt contiguous masked_fill"),
        not_a_mask_of_another_shape=(
            lambda m, x: m.a(x).masked_fill((x > 0).permute(0, 1, 3, 2).contiguous(), 1.0),
            "obs0 Conv2d obs1 gt permute contiguous masked_fill",
        ),
        not_a_size=(sized, "obs0 Conv2d obs1 size mul view obs1 getattr getitem getattr add add obs1"),
        not_a_number_from_sizes=(lambda m, x: m.a(x) * (x.size(0) - 1), "obs0 Conv2d obs1 size sub mul obs1"),
        not_a_list_of_sizes=(
            lambda m, x: m.a(x).reshape([x.size(0), x.size(1) * 36]),
            "obs0 Conv2d obs1 size size mul reshape obs1",
        ),
        nested_outputs=(lambda m, x: {"a": [m.a(x), None], "b": (x,)}, "obs0 Conv2d obs1"),
    )
    def test_observer_placement(self, forward, expected):
        prepared = observed(net(forward), images())
        assert_outline(prepared, expected)
        assert all(node.users for node in prepared.graph.nodes if node.name.startswith("activation"))

    @cases(
        "qconfig, expected",
        dynamic=(tq.default_dynamic_qconfig, "obs0 obs1 linear obs2 obs3 linear"),
        dynamic_float16=(tq.float16_dynamic_qconfig, "obs0 obs1 linear obs2 obs3 linear"),
        no_such_kernel=(with_activation(tq.MinMaxObserver, dtype=torch.qint32), "linear linear"),
        no_such_weights=(PLAIN._replace(weight=tq.MinMaxObserver), "linear linear"),
        none=(None, "linear linear"),
    )
    def test_observer_placement_follows_the_qconfig(self, qconfig, expected):
        model = Net(lambda m, x: F.linear(F.linear(x, m.w), m.v), w=torch.randn(6, 4), v=torch.randn(3, 6))
        assert_outline(observed(model, rows(), mapping=everywhere(qconfig)), expected)

    @cases(
        "forward, name",
        group=(lambda m, x: F.group_norm(x, 2, m.v[:4], m.v[:4]), "group_norm"),
        instance=(lambda m, x: F.instance_norm(x, None, None, m.v[:4], m.v[:4]), "instance_norm"),
        layer=(lambda m, x: F.layer_norm(x, (4,), m.v[:4], m.v[:4]), "layer_norm"),
    )
    def test_weight_of_a_norm_stays_float_whatever_the_qconfig(self, forward, name):
        prepared = prepare_fx(net(forward), everywhere(), (), backend_config=backend_of(getattr(F, name)))
        assert_outline(prepared, f"obs0 getitem getitem {name} obs1")

    def test_weight_of_a_norm_is_not_observed(self):
        model = net(lambda m, x: F.layer_norm(x, (6,), m.v, m.v))
        mapping = everywhere(PLAIN._replace(weight=tq.default_placeholder_observer))
        assert_outline(observed(model, images(), mapping=mapping), "obs0 layer_norm obs1")

    def test_shared_observer_sees_every_tensor(self):
        model, x = net(lambda m, x: torch.cat([m.a(x), m.b(x).exp()])), images()
        prepared = observed(model, x)
        (last,) = prepared.graph.output_node().args
        by_hand.assert_on_grid(
            *prepared.get_submodule(last.target).calculate_qparams(), model.a(x), model.b(x).exp()
        )

    @cases(
        "forward, expected",
        after_quantized=(lambda m, x: m.a(x).reshape(2, -1), "obs0 Conv2d obs1 reshape obs1"),
        after_float=(lambda m, x: x.sin().reshape(2, -1), "sin reshape"),
    )
    def test_reshape_reuses_what_its_input_has(self, forward, expected):
        mapping = everywhere().set_object_type("reshape", tq.default_reuse_input_qconfig)
        assert_outline(observed(net(forward), images(), mapping=mapping), expected)

    def test_pool_after_a_quantized_input_observes_for_itself(self):
        config = PrepareCustomConfig().set_input_quantized_indexes([0])
        prepared = observed(nn.Sequential(nn.MaxPool2d(2)), images(), prepare_custom_config=config)
        assert_outline(prepared, "MaxPool2d obs0")

    def test_only_the_listed_inputs_arrive_quantized(self):
        class Sum(nn.Module):
            def forward(self, first, second):
                return first + second

        config = PrepareCustomConfig().set_input_quantized_indexes([1])
        reference = convert_to_reference_fx(observed(Sum(), rows(), rows(), prepare_custom_config=config))
        users = [next(iter(node.users)).target for node in reference.graph.find_nodes(op="placeholder")]
        assert users == [torch.quantize_per_tensor, "dequantize"]

    @cases(
        "forward, indexes, quantized",
        second=(lambda m, x: (m.a(x), m.b(x)), [1], [False, True]),
        nested=(lambda m, x: ([m.a(x), m.b(x)], m.a(x)), [0], [True, True, False]),
        dictionary=(lambda m, x: {"a": m.a(x), "b": m.b(x)}, [0], [True, True]),
        past_the_only_one=(lambda m, x: m.a(x), [1], [False]),
    )
    def test_only_the_listed_outputs_stay_quantized(self, forward, indexes, quantized):
        config = PrepareCustomConfig().set_output_quantized_indexes(indexes)
        reference = convert_to_reference_fx(observed(net(forward), images(), prepare_custom_config=config))
        assert [output.is_quantized for output in tensors(reference(images()))] == quantized

    def test_qat_observes_with_fake_quantize(self):
        model = nn.Sequential(nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Sigmoid())
        prepared = prepare_qat_fx(model.train(), tq.get_default_qat_qconfig_mapping("x86"), (images(),))
        assert_outline(prepared, "obs0 ConvBnReLU2d obs1 MaxPool2d obs1 Sigmoid obs2")
        assert isinstance(prepared.get_submodule("0").weight_fake_quant, tq.FakeQuantize)
        steps = prepared(images()) * 256
        assert torch.equal(steps, steps.round())

    @cases(
        "qconfig, warning",
        measured=(PLAIN, "must specify a FixedQParamsObserver"),
        wrong_scale=(sigmoid_grid(scale=1 / 128), "do not match the backend's"),
        wrong_zero_point=(sigmoid_grid(zero_point=3), "do not match the backend's"),
    )
    def test_bounded_operator_stays_float_on_another_grid(self, qconfig, warning):
        with pytest.warns(UserWarning, match=warning):
            prepared = observed(nn.Sequential(nn.Sigmoid()), rows(), mapping=everywhere(qconfig))
        assert_outline(prepared, "Sigmoid")

    @cases(
        "limits, fitting, unfit, warning",
        highest=(
            SEVEN_BITS,
            {"quant_min": 0, "quant_max": 127},
            {"quant_min": 0, "quant_max": 128},
            "must fall",
        ),
        lowest=(
            SEVEN_BITS,
            {"quant_min": 0, "quant_max": 99},
            {"quant_min": -1, "quant_max": 99},
            "must fall",
        ),
        least_scale=(
            {"scale_min_lower_bound": 2**-12},
            {"eps": 2**-12},
            {"eps": 2**-13},
            "greater than or equal",
        ),
    )
    def test_backend_limits_the_activations(self, limits, fitting, unfit, warning):
        backend = linear_backend(DTypeWithConstraints(torch.quint8, **limits))
        assert outline_on(backend, with_activation(tq.MinMaxObserver, **fitting)) == "obs0 obs1 linear obs2"
        with pytest.warns(UserWarning, match=f"QConfig activation .*{warning}"):
            assert outline_on(backend, with_activation(tq.MinMaxObserver, **unfit)) == "linear"

    def test_backend_limits_the_weights(self):
        weight = DTypeWithConstraints(torch.qint8, quant_min_lower_bound=-127, quant_max_upper_bound=127)
        backend = linear_backend(torch.quint8, weight)
        narrow = tq.default_weight_fake_quant.with_args(quant_min=-127)
        assert outline_on(backend, PLAIN._replace(weight=narrow)) == "obs0 obs1 linear obs2"
        with pytest.warns(UserWarning, match="QConfig weight quantization range"):
            assert outline_on(backend, PLAIN) == "linear"

    @cases("limits, missing", range=(SEVEN_BITS, "quant_min"), scale=({"scale_min_lower_bound": 0.1}, "eps"))
    def test_backend_refuses_an_observer_that_states_no_limit(self, limits, missing):
        backend = linear_backend(DTypeWithConstraints(torch.quint8, **limits))
        with pytest.warns(UserWarning, match=f"must specify '{missing}'"):
            assert outline_on(backend, with_activation(tq.NoopObserver, dtype=torch.quint8)) == "linear"

    def test_backend_needs_the_bias_dtype_too(self):
        backend = linear_backend(torch.quint8, bias=torch.float16)
        assert outline_on(backend, PLAIN) == "linear"

    def test_constant_output_is_refused(self):
        with pytest.raises(Exception, match="Unhandled type for returned node"):
            observed(Net(lambda m, x: (x, 3)), rows())

    def test_outputs_keep_their_containers(self):
        result = observed(Net(lambda m, x: ([x], (x,))), rows())(rows())
        assert [isinstance(part, tuple) for part in (result, *result)] == [True, False, True]

    @cases(
        "forward",
        first=lambda m, x: torch.cat([x, m.a(x)]),
        second=lambda m, x: torch.cat([m.a(x), x]),
    )
    def test_cat_with_a_quantized_input_has_no_observer_to_share(self, forward):
        config = PrepareCustomConfig().set_input_quantized_indexes([0])
        assert_outline(observed(net(forward), images(), prepare_custom_config=config), "Conv2d obs0 cat")

    def test_observers_are_made_on_the_device_of_the_model(self):
        model = Net(lambda m, x: F.linear(x, m.w), w=torch.ones(6, 4, device="meta"))
        prepared = prepare_fx(model, everywhere(), ())
        assert {buffer.device.type for buffer in prepared.buffers()} == {"meta"}

    @cases(
        "dtypes, expected",
        any=(DTypeConfig(), "obs0 sin obs1 stack obs2"),
        any_input=(DTypeConfig(output_dtype=torch.quint8), "obs0 sin obs1 stack obs2"),
        other_input=(DTypeConfig(torch.qint8, torch.quint8), "sin stack"),
        other_output=(DTypeConfig(torch.quint8, torch.qint8), "sin stack"),
        dynamic=(DTypeConfig(torch.quint8, torch.quint8, is_dynamic=True), "sin stack"),
    )
    def test_backend_needs_each_dtype_that_it_names(self, dtypes, expected):
        model, backend = (
            Net(lambda m, x: torch.stack([x.sin(), x])),
            backend_of("sin", torch.stack, dtypes=dtypes),
        )
        assert_outline(prepare_fx(model, everywhere(), (), backend_config=backend), expected)

    def test_operator_after_one_that_the_backend_refuses_observes_its_input(self):
        backend = backend_of("cos").set_backend_pattern_configs(
            backend_of("sin", dtypes=DTypeConfig(torch.qint8)).configs
        )
        prepared = prepare_fx(Net(lambda m, x: x.sin().cos()), everywhere(), (), backend_config=backend)
        assert_outline(prepared, "sin obs0 cos obs1")

    @cases(
        "qconfig, expected",
        static=(tq.float16_static_qconfig, "obs0 obs1 obs2 linear obs3"),
        integer_weights=(tq.float16_static_qconfig._replace(weight=PLAIN.weight), "obs0 obs1 linear obs2"),
    )
    def test_bias_is_observed_only_if_all_is_in_float16(self, qconfig, expected):
        assert outline_on(linear_backend(None, None, None), qconfig) == expected
