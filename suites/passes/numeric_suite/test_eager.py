"""The eager numeric suite, against layers called one at a time."""

import copy

import pytest
import torch
import torch.ao.nn.quantized as nnq
import torch.ao.quantization as tq
from torch import nn
from torch.ao.ns import _numeric_suite as ns

from qtest import instantiate_backend_tests
from qtest.catalog.defects.passes.numeric_suite import fused_output_logged_twice, shadow_logger_drops_samples
from qtest.defects import known
from qtest.graph import qconfigs
from qtest.graph.cases import Net
from qtest.suites.passes.cases import cases
from qtest.suites.passes.numeric_suite.chains import assert_same

pytestmark = pytest.mark.flow("numeric_suite", "eager")


def with_quantized(module, x):
    model = tq.QuantWrapper(module).eval()
    model.qconfig = qconfigs.static()
    return model, tq.quantize(model, lambda prepared: prepared(x), [])


def conv_then_linear(samples=1):
    x = torch.randn(samples, 3, 4, 4)
    block = nn.Sequential(nn.Conv2d(3, 5, 2), nn.ReLU())
    module = Net(lambda m, x: m.linear(m.block(x)), block=block, linear=nn.Linear(3, 2)).eval()
    return *with_quantized(tq.fuse_modules(module, ["block.0", "block.1"]), x), x


@instantiate_backend_tests
class TestNumericSuiteEager:
    def test_compare_weights(self):
        model, quantized, _ = conv_then_linear()
        floats, rounded = model.module, quantized.module
        assert_same(
            ns.compare_weights(model.state_dict(), quantized.state_dict()),
            {
                "module.block.0.weight": {
                    "float": floats.block[0][0].weight,
                    "quantized": rounded.block[0].weight(),
                },
                "module.linear._packed_params._packed_params": {
                    "float": floats.linear.weight,
                    "quantized": rounded.linear.weight(),
                },
            },
        )

    def test_weights_are_matched_by_name(self):
        quantized = {"a.weight": 1, "b.weight": 2, "c._packed_params._packed_params": [3]}
        quantized |= {"d._packed_params._packed_params": [5], "e._all_weight_values.0.param": 6}
        assert ns.compare_weights({"a.weight": 7, "c.0.weight": 8, "e.weight_ih_l0": 9}, quantized) == {
            "a.weight": {"float": 7, "quantized": 1},
            "c._packed_params._packed_params": {"float": 8, "quantized": 3},
        }

    def test_dynamic_lstm(self):
        lstm = nn.LSTM(4, 6, 2)
        model = Net(lambda m, x: m.a.b.lstm(*x), a=nn.ModuleDict({"b": nn.ModuleDict({"lstm": lstm})})).eval()
        inputs, quantized = (
            (torch.randn(5, 2, 4), (torch.randn(2, 2, 6), torch.randn(2, 2, 6))),
            tq.quantize_dynamic(model),
        )
        weights = ns.compare_weights(model.state_dict(), quantized.state_dict())
        assert list(weights) == [f"a.b.lstm._all_weight_values.{layer}.param" for layer in (0, 1)]
        for layer, pair in enumerate(weights.values()):
            assert torch.equal(pair["float"], getattr(lstm, f"weight_hh_l{layer}"))
            torch.testing.assert_close(pair["quantized"].dequantize(), pair["float"], atol=0.002, rtol=0)
        expected = {"float": [model(inputs)[0]], "quantized": [quantized(inputs)[0]]}
        logs = ns.compare_model_outputs(copy.deepcopy(model), copy.deepcopy(quantized), inputs)
        assert_same({side: [log[0][0]] for side, log in logs["a.b.lstm.stats"].items()}, expected)
        assert_same(ns.compare_model_stub(model, quantized, {nn.LSTM}, inputs), {"a.b.lstm.stats": expected})

    def test_compare_model_outputs(self):
        model, quantized, x = conv_then_linear(samples=3)
        expected = {}
        for name, source in [("float", model), ("quantized", quantized)]:
            value = x
            for path in ("quant", "module.block.0", "module.linear"):
                value = source.get_submodule(path)(value)
                expected.setdefault(f"{path}.stats", {})[name] = [value]
        logs = ns.compare_model_outputs(model, quantized, x)
        assert_same(
            {name: {side: log[:1] for side, log in pair.items()} for name, pair in logs.items()}, expected
        )
        fused = expected["module.block.0.stats"]
        doubled = expected | {"module.block.0.stats": fused | {"float": fused["float"] * 2}}
        with known(fused_output_logged_twice, instead=lambda: assert_same(logs, doubled)):
            assert_same(logs, expected)

    def test_outputs_of_chosen_types_accumulate(self):
        x = torch.randn(2, 3, 4)
        model, quantized = with_quantized(
            Net(lambda m, x: m.used(x), used=nn.Conv1d(3, 2, 1), idle=nn.Conv1d(1, 1, 1)), x
        )
        ns.prepare_model_outputs(model, quantized, allow_list={nn.Conv1d, nnq.Conv1d})
        outputs = [(model(batch), quantized(batch)) for batch in (x, x / 2)]
        ((name, logs),) = ns.get_matching_activations(model, quantized).items()
        assert name == "module.used.stats"
        assert_same(
            [*zip(logs["float"], (value.dequantize() for value in logs["quantized"]), strict=True)], outputs
        )

    def test_outputs_are_logged_for_the_given_types_by_the_given_logger(self):
        class ShapeLogger(ns.OutputLogger):
            def forward(self, x):
                super().forward(x.shape)
                return x

        x = torch.randn(2, 3, 4)
        models = with_quantized(nn.Sequential(nn.Conv1d(3, 5, 1), nn.Hardswish()), x)
        logs = ns.compare_model_outputs(
            *models, x, logger_cls=ShapeLogger, allow_list={nn.Conv1d, nnq.Conv1d}
        )
        assert logs == {"module.0.stats": {"float": [(2, 5, 4)], "quantized": [(2, 5, 4)]}}

    @cases("samples", one_sample=1, batch=3)
    def test_compare_model_stub(self, samples):
        model, quantized, x = conv_then_linear(samples)
        hidden, output = quantized.module.block(quantized.quant(x)), quantized(x)
        expected = {
            "float": [model.module.linear(hidden.dequantize())],
            "quantized": [quantized.module.linear(hidden)],
        }
        logs = ns.compare_model_stub(model, quantized, {nn.Linear, nn.Identity}, x)
        assert list(logs) == ["module.linear.stats"] and ns.get_logger_dict(quantized, "p").keys() == {
            "p.module.linear.stats"
        }
        log, first = logs["module.linear.stats"], {side: [batch[0]] for side, (batch,) in expected.items()}
        with known(shadow_logger_drops_samples, when=samples > 1, instead=lambda: assert_same(log, first)):
            assert_same(log, expected)
        assert torch.equal(quantized(x), output)

    @cases(
        "method, arguments, exact",
        add=("add", lambda a, b: (a, b), lambda a, b: a + b),
        add_relu=("add_relu", lambda a, b: (a, b), lambda a, b: (a + b).relu()),
        mul=("mul", lambda a, b: (a, b), lambda a, b: a * b),
        add_scalar=("add_scalar", lambda a, b: (a, 2.0), lambda a, b: a + 2),
        mul_scalar=("mul_scalar", lambda a, b: (a, 3.0), lambda a, b: a * 3),
        cat=("cat", lambda a, b: ([a, b], 1), lambda a, b: torch.cat([a, b], 1)),
    )
    def test_shadow_of_arithmetic(self, method, arguments, exact):
        a, b = torch.tensor([[1.0, -3.0, 2.0]]), torch.tensor([[2.0, 1.0, -1.0]])
        functional = nnq.QFunctional()
        functional.zero_point = 9
        shadow = ns.Shadow(functional, nnq.FloatFunctional(), ns.ShadowLogger)
        output = getattr(shadow, method)(
            *arguments(*(torch.quantize_per_tensor(x, 1, 5, torch.quint8) for x in (a, b)))
        )
        assert_same(shadow.logger.stats, {"float": [exact(a, b)], "quantized": [output]})
        assert_same(output.dequantize(), exact(a, b))
