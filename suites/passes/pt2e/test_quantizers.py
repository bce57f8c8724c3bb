"""What each of torchao's quantizers annotates, and the model catalog through those other than X86Inductor."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from qtest import instantiate_parametrized_tests, parametrize
from qtest.catalog.models import MODELS
from qtest.graph import pt2e
from qtest.graph.assertions import assert_close_to_float, assert_preserves_float
from qtest.graph.cases import Net, narrowing_batches
from qtest.suites.passes.cases import cases
from qtest.suites.passes.pt2e.crossing import cross, each_case
from qtest.suites.passes.pt2e.graphs import CASES, grids, outline, quantizer_named

pytestmark = [pytest.mark.torchao, pytest.mark.flow("pt2e")]

IMAGES = (2, 4, 4, 4)


def converted(wiring, quantizer):
    layers = {"f": nn.Linear(4, 4), **{name: nn.Conv2d(4, 4, 1) for name in "abc"}}
    others = {"relu": nn.ReLU(), "pool": nn.MaxPool2d(2), "clip": nn.Hardtanh(), "gelu": nn.GELU()}
    stages = pt2e.static(Net(wiring, **layers, **others).eval(), narrowing_batches(*IMAGES), quantizer)
    pt2e.assert_rounds_as_observed(stages)
    assert_preserves_float(stages.original, stages.prepared, stages.inputs)
    assert_close_to_float(stages, 20)
    return stages.reference


def fused(model):
    """The operators that end a pattern, which is how Inductor knows what to fuse."""
    annotations = [(node, node.meta.get("quantization_annotation")) for node in model.graph.nodes]
    return " ".join(
        node.name for node, each in annotations if getattr(each, "_is_output_of_quantized_pattern", False)
    )


@instantiate_parametrized_tests
class TestQuantizePT2EQuantizers:
    @parametrize("name", ["arm", "xpu", "xnnpack"], name_fn=str)
    @each_case(MODELS, lambda case: case.name == "residual_conv2d")
    def test_static(self, case, name):
        cross(case, lambda: quantizer_named(name))

    @cases(
        "wiring, expected, ends",
        conv_clip=(lambda m, x: m.clip(m.a(x)), "W Q D conv2d hardtanh", "hardtanh"),
        conv_add_relu=(lambda m, x: m.relu(x.sin() + m.a(x)), "W Q D sin Q D conv2d add relu", "relu"),
        two_convs_added=(lambda m, x: m.a(x) + m.b(x), "W W Q D D conv2d conv2d Q D add", "conv2d_1 add"),
        linear_gelu=(lambda m, x: m.gelu(m.f(x)), "W Q D linear gelu", "gelu"),
        linear_add_relu=(lambda m, x: m.relu(m.f(x) + x.sin()), "W Q D linear sin add relu", "relu"),
        linear_add=(lambda m, x: x.sin() + m.f(x), "W Q D sin linear add", "add"),
        shared_by_cat=(
            lambda m, x: m.b(torch.cat([m.pool(m.a(x)), F.avg_pool2d(m.c(x), 2)])),
            "W W W Q D D conv2d Q D max_pool2d Q D conv2d Q D avg_pool2d Q D cat Q D conv2d",
            "conv2d max_pool2d conv2d_1 avg_pool2d cat conv2d_2",
        ),
        moved_on_one_grid=(
            lambda m, x: m.f(F.adaptive_avg_pool2d(m.a(x), 1).flatten(1)),
            "W W Q D conv2d Q D adaptive_avg_pool2d Q D flatten Q D linear",
            "conv2d adaptive_avg_pool2d flatten linear",
        ),
        pool_before_any_layer=(lambda m, x: m.a(m.pool(x)), "W max_pool2d Q D conv2d", "conv2d"),
    )
    def test_x86_patterns(self, wiring, expected, ends):
        model = converted(wiring, pt2e.x86_quantizer())
        assert (outline(model), fused(model)) == (expected, ends)

    @parametrize("name", ["x86", "arm"], name_fn=str)
    @cases(
        "configure, expected",
        function=(
            lambda q, config: q.set_function_type_qconfig(torch.matmul, config),
            "conv2d linear Q D Q D matmul",
        ),
        type=(lambda q, config: q.set_module_type_qconfig(nn.Linear, config), "W conv2d Q D linear matmul"),
        name=(lambda q, config: q.set_module_name_qconfig("a", config), "W Q D conv2d linear matmul"),
        all_but_a_type=(
            lambda q, config: q.set_global(config).set_module_type_qconfig(nn.Conv2d, None),
            "W conv2d Q D linear matmul",
        ),
    )
    def test_choice_of_operators(self, name, configure, expected):
        usual = quantizer_named(name)
        quantizer = configure(type(usual)(), pt2e.config())
        found = outline(converted(lambda m, x: torch.matmul(m.f(m.a(x)), x), quantizer))
        assert sorted(found.split()) == sorted(expected.split())

    @parametrize("name", ["x86", "arm"], name_fn=str)
    def test_a_config_of_another_mode_is_ignored_with_a_warning(self, name):
        quantizer = quantizer_named(name)
        for options, problem in [
            ({"training": True}, "Mixed QAT and Non-QAT"),
            ({"dynamic": True}, "Mixed dynamic and static"),
        ]:
            with pytest.warns(UserWarning, match=problem):
                quantizer.set_module_name_qconfig("a", pt2e.config(**options))
        with pytest.warns(UserWarning, match="Unable to customize quantization config"):
            quantizer.set_module_type_qconfig(nn.GELU, pt2e.config())
        assert not quantizer.module_name_qconfig and not quantizer.operator_type_qconfig

    @cases(
        "name, options, activations, weights",
        x86=("x86", {}, "HistogramObserver uint8 0 255", "PerChannelMinMaxObserver int8 -128 127"),
        x86_reduced=(
            "x86",
            {"reduce_range": True},
            "HistogramObserver uint8 0 127",
            "PerChannelMinMaxObserver int8 -128 127",
        ),
        x86_dynamic=(
            "x86",
            {"is_dynamic": True},
            "PlaceholderObserver uint8 0 255",
            "PerChannelMinMaxObserver int8 -128 127",
        ),
        x86_qat=(
            "x86",
            {"is_qat": True},
            "MovingAverageMinMaxObserver uint8 0 255",
            "MovingAveragePerChannelMinMaxObserver int8 -128 127",
        ),
        arm=("arm", {}, "HistogramObserver int8 -128 127", "MinMaxObserver int8 -128 127"),
        arm_dynamic=(
            "arm",
            {"is_dynamic": True},
            "PlaceholderObserver int8 -128 127",
            "MinMaxObserver int8 -128 127",
        ),
        arm_qat=(
            "arm",
            {"is_qat": True},
            "MovingAverageMinMaxObserver int8 -128 127",
            "MovingAverageMinMaxObserver int8 -128 127",
        ),
        xpu=("xpu", {}, "HistogramObserver int8 -128 127", "PerChannelMinMaxObserver int8 -128 127"),
    )
    def test_default_config(self, name, options, activations, weights):
        config = quantizer_named(name, **options).global_config
        assert getattr(config.weight.observer_or_fake_quant_ctr(), "ch_axis", 0) in (0, -1)
        assert config.weight.ch_axis == (None if name == "arm" else 0)

        def summary(spec):
            observer = spec.observer_or_fake_quant_ctr()
            observer = getattr(observer, "activation_post_process", observer)
            assert float(observer.eps) == 2**-12
            return f"{type(observer).__name__} {str(spec.dtype)[6:]} {spec.quant_min} {spec.quant_max}"

        assert (summary(config.input_activation), summary(config.weight)) == (activations, weights)
        assert (config.is_qat, config.input_activation.is_dynamic) == (
            "is_qat" in options,
            "is_dynamic" in options,
        )
        assert (
            config.bias is None and not config.weight.is_dynamic and "symmetric" in str(config.weight.qscheme)
        )

    @parametrize("name", ["x86", "arm", "xnnpack"], name_fn=str)
    def test_dynamic_training_takes_each_batchs_own_range(self, name):
        case = CASES["linear_relu"]
        stages = pt2e.qat(
            case.model(), case.batches(), quantizer=quantizer_named(name, is_qat=True, is_dynamic=True)
        )
        assert "choose_qparams" in pt2e.operators(stages.reference)
        assert_close_to_float(stages, 25)

    def test_xnnpack_shares_one_grid_through_what_only_moves_values(self):
        model = converted(
            lambda m, x: m.clip(m.a(x)).permute(0, 2, 3, 1).mean(1) * 2, quantizer_named("xnnpack")
        )
        assert len(set(grids(model)[1:5])) == 1 and len(set(grids(model))) == 3
