"""Which tensors each Inductor quantizer asks to have rounded, for every recipe of fused operators."""

import dataclasses

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from qtest import instantiate_parametrized_tests, parametrize
from qtest.catalog.defects.passes.pt2e import pt2e_conv1d_needs_relu
from qtest.defects import known
from qtest.graph import pt2e
from qtest.graph.cases import Net
from qtest.suites.passes.cases import cases
from qtest.suites.passes.pt2e.graphs import quantizer_named

pytestmark = [pytest.mark.torchao, pytest.mark.flow("pt2e")]

KEY = "quantization_annotation"
ACTIVATIONS = {"relu": nn.ReLU, "hardtanh": nn.Hardtanh, "hardswish": nn.Hardswish, "silu": nn.SiLU}
ACTIVATIONS |= {"relu6": nn.ReLU6, "leaky_relu": nn.LeakyReLU, "tanh": nn.Tanh, "gelu": nn.GELU}


def exported(wiring):
    """All that the wiring calls lies in the module ``block``."""
    layers = {"conv": nn.Conv2d(2, 2, 1), "bare": nn.Conv2d(2, 2, 1, bias=False), "norm": nn.BatchNorm2d(2)}
    layers |= {"line": nn.Conv1d(2, 2, 1), "dense": nn.Linear(2, 2), "plain": nn.Linear(2, 2, bias=False)}
    block = Net(wiring, **layers, **{name: kind() for name, kind in ACTIVATIONS.items()})
    return pt2e.export(Net(lambda m, x: m.block(x), block=block).eval(), (torch.ones(2, 2, 2, 2),))


def annotations(model, quantizer):
    """The claimed operators. A letter tells an input's spec, or after ">" the output's. A dot ends a pattern.

    The letters are a for an activation, w for a weight, b for a bias, and s for a shared grid.
    """

    def letter(spec):
        kinds = {torch.float32: "b", torch.int8: "w" if "symm" in str(getattr(spec, "qscheme", "")) else "a"}
        return "" if spec is None else kinds.get(spec.dtype, "a") if hasattr(spec, "dtype") else "s"

    for node in model.graph.nodes:
        node.meta.pop(KEY, None)
    assert quantizer.annotate(model) is model
    words = []
    for node in (node for node in model.graph.nodes if node.op == "call_function" and KEY in node.meta):
        found = node.meta[KEY]
        assert found._annotated and set(found.input_qspec_map) <= set(node.all_input_nodes)
        inputs = "".join(letter(found.input_qspec_map.get(each)) or "_" for each in node.all_input_nodes)
        parts = [(":", inputs.rstrip("_")), (">", letter(found.output_qspec))]
        specs = "".join(mark + text for mark, text in parts if text)
        words.append(node.target.__name__.split(".")[0] + specs + "." * found._is_output_of_quantized_pattern)
    return " ".join(words)


def reading_twice(first, then=lambda m, y: y):
    return lambda m, x: then(m, (y := first(m, x)) + x) - y


def normalized(m, x):
    return m.norm(m.conv(x))


CONV, LINEAR = "conv2d:aw", "linear:aw"
STATIC = {
    "no_bias": (lambda m, x: m.plain(m.bare(x)), f"{CONV}. {LINEAR}."),
    "conv_add": (lambda m, x: m.conv(x) + x, f"{CONV} add:_a."),
    "add_conv_relu": (lambda m, x: m.relu(x + m.conv(x)), f"{CONV} add:a relu."),
    "conv_read_twice": (reading_twice(lambda m, x: m.conv(x), lambda m, y: m.relu(y)), f"{CONV}."),
    "conv1d_relu": (lambda m, x: m.relu(m.line(x[0])), "conv1d:aw relu."),
    "linear_add": (lambda m, x: m.dense(x) + x, f"{LINEAR} add."),
    "add_linear_relu": (lambda m, x: m.relu(x + m.dense(x)), f"{LINEAR} add relu."),
    "linear_read_twice": (reading_twice(lambda m, x: m.dense(x)), f"{LINEAR}."),
    "linear_called_twice": (lambda m, x: m.relu(m.dense(x) + x) - m.dense(x.sin()), f"{LINEAR}. {LINEAR}."),
    "products": (lambda m, x: (x * x.sin() * x[0] * 2) @ x, "mul:aa."),
    "pools": (
        lambda m, x: F.adaptive_avg_pool2d(F.avg_pool2d(F.max_pool2d(m.conv(x), 1), 1), 1),
        f"{CONV}. max_pool2d:a>s. avg_pool2d:a>s. adaptive_avg_pool2d:a>s.",
    ),
    "cat": (lambda m, x: torch.cat([y := m.conv(x), m.bare(x), y]), f"{CONV}. {CONV}. cat:as>s."),
    "after_float": (lambda m, x: F.avg_pool2d(torch.cat([m.conv(x), x]), 1), f"{CONV}."),
    "flatten": (lambda m, x: m.dense(m.conv(x).flatten(0, 1)), f"{CONV}. flatten:a>s. {LINEAR}."),
    "flatten_for_both": (
        lambda m, x: (m.dense(y := m.conv(x).flatten(0, 1)), y.sin()),
        f"{CONV}. flatten:a>s. {LINEAR}.",
    ),
    "flatten_for_float": (lambda m, x: m.conv(x).flatten(1).sin(), f"{CONV}."),
}
TRAINING = {
    "norm": (normalized, f"{CONV} batch_norm>a."),
    "norm_add": (lambda m, x: x + normalized(m, x), f"{CONV} batch_norm add:a>a."),
    "norm_add_relu": (lambda m, x: m.relu(normalized(m, x) + x), f"{CONV} batch_norm add:_a relu>a."),
    "norm_before_unrelated_add": (lambda m, x: m.relu(x + x) - normalized(m, x), f"{CONV} batch_norm>a."),
    "norm_read_twice": (reading_twice(normalized, lambda m, y: m.relu(y)), f"{CONV} batch_norm>a."),
}
for name in ACTIVATIONS:
    called = "hardtanh" if name == "relu6" else name
    if name in ("relu", "hardtanh", "hardswish", "silu", "relu6"):
        STATIC[f"conv_{name}"] = (lambda m, x, name=name: getattr(m, name)(m.conv(x)), f"{CONV} {called}.")
        TRAINING[f"norm_{name}"] = (
            lambda m, x, name=name: getattr(m, name)(normalized(m, x)),
            f"{CONV} batch_norm {called}>a.",
        )
    if name in ("relu", "leaky_relu", "tanh", "gelu"):
        STATIC[f"linear_{name}"] = (lambda m, x, name=name: getattr(m, name)(m.dense(x)), f"{LINEAR} {name}.")

ARM = {
    "no_bias": f"{CONV}. {LINEAR}.",
    "conv_add": f"{CONV} add:_a.",
    "conv_relu": f"{CONV}.",
    "linear_relu": f"{LINEAR} relu.",
    "linear_add": f"{LINEAR}.",
    "pools": f"{CONV}.",
    "products": "",
    "norm": f"{CONV} batch_norm>a.",
    "norm_add": f"{CONV} batch_norm add:a>a.",
    "norm_relu": f"{CONV} batch_norm>a.",
}
XPU = {
    "pools": f"{CONV}.",
    "cat": STATIC["cat"][1],
    **{name: STATIC[name][1] for name in ("flatten", "flatten_for_both")},
    "norm": f"{CONV}.",
}


@instantiate_parametrized_tests
class TestPT2EAnnotations:
    @parametrize("name", STATIC | TRAINING, name_fn=str)
    def test_recipe(self, name):
        """For all layers, or by the name of their module. None claims the same layers, and rounds nothing."""
        wiring, expected = (STATIC | TRAINING)[name]
        model, config = exported(wiring), pt2e.config(training=name in TRAINING)
        for kind, table in [("x86", {name: expected}), ("arm", ARM), ("xpu", XPU)]:
            if name in table:
                new = type(quantizer_named(kind))
                assert annotations(model, new().set_global(config)) == table[name], kind
                assert annotations(model, new().set_module_name_qconfig("other", config)) == "", kind
                spared = annotations(model, new().set_global(config).set_module_name_qconfig("block", None))
                assert not set(spared) & set(":>."), kind
                claimed = {word.replace(">", ":").split(":")[0].strip(".") for word in table[name].split()}
                assert set(spared.split()) >= claimed, kind
                if name != "products":
                    by_name = new().set_module_name_qconfig("block", config)
                    assert annotations(model, by_name) == table[name], kind

    @parametrize("kind", ["x86", "arm"], name_fn=str)
    def test_a_name_must_cover_the_whole_pattern(self, kind):
        quantizer = type(quantizer_named(kind))().set_module_name_qconfig("block.dense", pt2e.config())
        assert annotations(exported(STATIC["linear_relu"][0]), quantizer) == f"{LINEAR}."

    def test_by_function_or_type(self):
        def wiring(m, x):
            y = F.adaptive_avg_pool2d(F.avg_pool2d(F.max_pool2d(m.conv(x), 1), 1), 2)
            y = m.dense(torch.cat([y, y]).flatten(0, 1))
            return m.relu(m.line(torch.matmul(y * y, y)))

        model, config = exported(wiring), pt2e.config()
        for operator, *keys in [
            ("conv1d", F.conv1d),
            ("conv2d", F.conv2d, nn.Conv2d),
            ("linear", F.linear, nn.Linear),
            ("max_pool2d", F.max_pool2d, nn.MaxPool2d),
            ("avg_pool2d", F.avg_pool2d, nn.AvgPool2d),
            ("adaptive_avg_pool2d", F.adaptive_avg_pool2d, nn.AdaptiveAvgPool2d),
            *((key.__name__, key) for key in (torch.cat, torch.flatten, torch.mul, torch.matmul)),
        ]:
            for key in keys:
                quantizer = pt2e.x86_quantizer()
                choose = "set_module_type_qconfig" if isinstance(key, type) else "set_function_type_qconfig"
                assert operator in annotations(model, getattr(quantizer, choose)(key, None)).split(), key
                assert quantizer.get_global_quantization_config().weight == config.weight

    def test_a_plain_conv1d(self):
        found = annotations(exported(lambda m, x: m.line(x[0])), pt2e.x86_quantizer())

        def stays_in_float():
            assert found == ""

        with known(pt2e_conv1d_needs_relu, instead=stays_in_float):
            assert found == "conv1d:aw."

    def test_parts_of_a_config(self):
        from torchao.quantization.pt2e import PlaceholderObserver
        from torchao.quantization.pt2e.quantizer import QuantizationSpec, utils, x86_inductor_quantizer

        model, config = exported(lambda m, x: m.dense(m.conv(x))), pt2e.config()
        with_bias = dataclasses.replace(config, bias=QuantizationSpec(torch.float32, PlaceholderObserver))
        new = x86_inductor_quantizer.X86InductorQuantizer
        assert annotations(model, new().set_global(with_bias)) == "conv2d:awb. linear:awb."
        half = x86_inductor_quantizer.get_x86_inductor_linear_dynamic_fp16_config.__wrapped__()
        assert annotations(model, new().set_module_type_qconfig(nn.Linear, half)) == "linear:_a."
        assert half.weight.dtype is torch.float16
        for part in ("input_act", "output_act", "weight", "bias"):
            spec_of = getattr(utils, f"get_{part}_qspec")
            assert spec_of(None) is spec_of(utils.QuantizationConfig(None, None, None, None)) is None
            with pytest.raises((AssertionError, ValueError)):
                spec_of(utils.QuantizationConfig(*[config.weight] * 2, *[config.input_activation] * 2))

    @cases("options", static={}, training={"training": True}, dynamic={"dynamic": True})
    @parametrize("kind", ["x86", "arm"], name_fn=str)
    def test_the_first_config_sets_the_mode(self, kind, options):
        config, quantizer = pt2e.config(**options), type(quantizer_named(kind))()
        with pytest.warns(UserWarning, match="currently invalid"):
            assert quantizer.get_global_quantization_config() is None
        quantizer.set_module_name_qconfig("a", config).set_function_type_qconfig(F.linear, config)
        with pytest.warns(UserWarning, match="Skip the global"):
            assert quantizer.set_global(pt2e.config(training=not options)).global_config is None
        assert quantizer.set_global(config).get_global_quantization_config() is config

    def test_the_embedding_quantizer_lists_its_operators(self):
        from torchao.quantization.pt2e.quantizer.embedding_quantizer import EmbeddingQuantizer

        ((config, operators),) = EmbeddingQuantizer.get_supported_operators()
        assert operators == [[nn.Embedding], [F.embedding]] and config.weight.ch_axis == 0
        assert config.weight.observer_or_fake_quant_ctr().eps == 2**-12
        assert len(EmbeddingQuantizer.get_supported_quantization_configs()) == 1
        assert EmbeddingQuantizer.get_supported_operator_for_quantization_config(pt2e.config()) == []
