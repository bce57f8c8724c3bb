"""Weights, activations and shadows of two FX models, against values computed block by block."""

import copy
from functools import partial

import pytest
import torch
import torch.ao.quantization as tq
import torch.nn.functional as F
from torch import nn
from torch.ao.ns import _numeric_suite_fx as ns
from torch.ao.ns.fx import mappings, utils, weight_utils
from torch.ao.quantization.backend_config.native import get_test_only_legacy_native_backend_config

from qtest import instantiate_backend_tests
from qtest.catalog.defects.passes.numeric_suite import (
    extracted_conv1d_weight_rank,
    shadow_copy_refuses_none,
    shadow_copy_refuses_overloads,
    shadow_takes_quantized_module_for_float,
)
from qtest.defects import known, unsupported
from qtest.graph import fx
from qtest.graph.cases import Net
from qtest.graph.diagnosis import sqnr
from qtest.graph.stages import calibrate, run
from qtest.suites.passes.cases import cases
from qtest.suites.passes.numeric_suite.chains import (
    CHAINS,
    WEIGHTED,
    assert_same,
    block_values,
    calibrated,
    chain,
    column,
    each_chain,
    function,
    lower,
    prepared_chain,
    quantized_values,
)

pytestmark = pytest.mark.flow("numeric_suite", "fx")


def logged(first, second, batches, **options):
    """Both models' logs, keyed by the second's nodes. Loggers must not change what a model returns."""
    models = ns.add_loggers("a", first, "b", second, ns.OutputLogger, **options)
    for instrumented, original in zip(models, (first, second), strict=True):
        assert_same(
            [run(instrumented, batch) for batch in batches], [run(original, batch) for batch in batches]
        )
    return ns.extract_logger_info(*models, ns.OutputLogger, "b")


def shadowed(shadow, model, inputs, **options):
    both = ns.add_shadow_loggers("a", shadow, "b", model, ns.OutputLogger, **options)
    assert_same(run(both, inputs), run(model, inputs))
    return ns.extract_shadow_logger_info(both, ns.OutputLogger, "b")


def only(values):
    return [value for (value,) in values]


def weight_of(block, folded):
    layer, *rest = block if isinstance(block, nn.Sequential) else [block]
    if folded and rest and hasattr(rest[0], "running_var"):
        factor = rest[0].weight / (rest[0].running_var + rest[0].eps).sqrt()
        return (layer.weight.movedim(0, -1) * factor).movedim(-1, 0)
    return layer.weight


def assert_rounded_from(quantized, weight):
    __tracebackhide__ = True
    torch.testing.assert_close(quantized.dequantize(), weight, atol=weight.abs().max().item() / 250, rtol=0)


@instantiate_backend_tests
class TestFXNumericSuiteCoreAPIs:
    @each_chain(*WEIGHTED)
    @cases("training", static=False, qat=True)
    def test_extract_weights(self, backend, name, training):
        if (backend.engine, name) == ("qnnpack", "conv3d"):
            unsupported("QNNPACK cannot unpack the weight of a 3-d convolution")
        model, _, prepared = prepared_chain(name, training)
        results = ns.extract_weights("a", prepared, "b", lower(prepared))
        expected = [weight_of(block, folded=not training) for block in model]
        assert_same(only(column(results, "weight", "a")), expected)
        assert [fqn[0] for fqn in column(results, "weight", "b", "fqn")] == [*map(str, range(len(model)))]
        for quantized, block in zip(only(column(results, "weight", "b")), model, strict=True):
            weight = weight_of(block, folded=True)
            as_2d = partial(assert_rounded_from, quantized, weight.unsqueeze(2))
            with known(
                extracted_conv1d_weight_rank, when=name == "conv1d" and isinstance(block, Net), instead=as_2d
            ):
                assert_rounded_from(quantized, weight)

    @each_chain(*WEIGHTED)
    def test_extract_weights_of_an_unfused_model(self, name):
        blocks, rank = CHAINS[name]
        model, _ = chain(blocks(), rank)
        results = ns.extract_weights("a", model, "b", copy.deepcopy(model))
        assert_same(only(column(results, "weight", "a")), [weight_of(block, folded=False) for block in model])

    def test_results_describe_their_nodes(self):
        _, batches, prepared = prepared_chain("module_and_function")
        lowered = lower(prepared)
        names = [
            node.name for node in lowered.graph.nodes if node.target in ("0.0", torch.ops.quantized.linear)
        ]
        kinds = ["torch.ao.nn.quantized.modules.linear.Linear", torch.typename(torch.ops.quantized.linear)]
        for kind, results in [
            ("weight", ns.extract_weights("a", prepared, "b", lowered)),
            ("node_output", logged(prepared, lowered, batches)),
            ("node_output", shadowed(prepared, lowered, batches[0])),
        ]:
            expected = {
                "ref_node_name": names,
                "prev_node_name": names,
                "fqn": ["0.0", "1"],
                "type": [kind] * 2,
            }
            expected |= {"ref_node_target_type": kinds, "prev_node_target_type": kinds}
            expected |= {"index_of_arg": [0, 0], "index_within_arg": [0, 0]}
            assert {field: column(results, kind, "b", field) for field in expected} == expected
            assert list(results) == names and column(results, kind, "a", "fqn") == ["0.0", "1"]
            assert column(results, kind, "a", "ref_node_target_type")[0] == "torch.nn.modules.linear.Linear"

    @each_chain("linear", "conv2d", "unweighted")
    def test_add_loggers(self, name):
        model, batches, prepared = prepared_chain(name)
        lowered = lower(prepared)
        results = logged(prepared, lowered, batches, should_log_inputs=True)
        for side, values_of, source in [("a", block_values, model), ("b", quantized_values, lowered)]:
            values = [*zip(*(values_of(source, batch) for batch in batches), strict=True)]
            assert_same(column(results, "node_input", side), values[:-1])
            assert_same(column(results, "node_output", side), values[1:])

    def test_add_loggers_to_unfused_and_fake_quantized_models(self):
        model, batches = chain(
            [nn.Sequential(nn.Conv2d(4, 5, 1), nn.BatchNorm2d(5), nn.ReLU()), nn.Conv2d(5, 2, 1)], 2
        )
        results = logged(model, fx.qat(model, batches).prepared, batches[:1])
        for name in "ab":
            assert_same(only(column(results, "node_output", name)), block_values(model, batches[0])[1:])
        assert all(list(layer) == ["node_output"] for layer in results.values())

    def test_inputs_of_operators_with_several(self):
        def wiring(m, x):
            return torch.cat([m.a(x) * x + 2, x], dim=1)

        model, batches = chain([Net(wiring, a=nn.Linear(4, 4))], 0)
        (x,), prepared = batches[0], calibrated(model, batches)
        results = logged(prepared, lower(prepared), [(x,)], should_log_inputs=True)
        ns.extend_logger_results_with_comparison(results, "a", "b", lambda a, b: (a, b.dequantize()), "pair")
        y = model[0].a(x)
        expected = [{(0, 0): x}, {(0, 0): y, (1, 0): x}, {(0, 0): y * x}, {(0, 0): y * x + 2, (0, 1): x}]
        for layer, wanted in zip(results.values(), expected, strict=True):
            pairs = {
                (row["index_of_arg"], row["index_within_arg"]): row["pair"][0]
                for row in layer["node_input"]["b"]
            }
            assert list(pairs) == list(wanted)
            assert_same({place: exact for place, (exact, _) in pairs.items()}, wanted)
            assert all(sqnr(*pair) > 10 for pair in pairs.values())

    @cases(
        "name, defects",
        linear=("linear", []),
        conv2d=("conv2d_modules", []),
        unweighted=("unweighted_modules", []),
        functional_conv2d=("functional_conv2d", [shadow_copy_refuses_overloads]),
        hardswish=("hardswish", [shadow_takes_quantized_module_for_float]),
    )
    def test_float_shadows_quantized(self, name, defects):
        model, batches, prepared = prepared_chain(name)
        lowered = lower(prepared)
        with known(*defects):
            results = shadowed(prepared, lowered, batches[0], should_log_inputs=True)
        values = quantized_values(lowered, batches[0])
        inputs, given = (
            [value.dequantize() for value in values[:-1]],
            only(column(results, "node_input", "a")),
        )
        with known(*defects, instead=lambda: assert_same(given, [*inputs[:-1], values[-2]])):
            assert not any(x.is_quantized for x in given), "a float shadow got quantized input"
        assert_same(only(column(results, "node_input", "b")), values[:-1])
        assert_same(only(column(results, "node_output", "b")), values[1:])
        assert_same(given, inputs)
        assert_same(
            only(column(results, "node_output", "a")),
            [block(x) for block, x in zip(model, inputs, strict=True)],
        )
        assert all("shadow_copy" in name for name in column(results, "node_input", "a", "ref_node_name"))

    def test_quantized_shadows_float(self, capsys):
        """The input of a shadow is quantized as in its own model, where the suite can tell how."""
        blocks = [
            nn.Conv2d(4, 5, 1),
            nn.MaxPool2d(2),
            nn.Conv2d(5, 4, 1),
            Net(lambda _, x: x * x),
            nn.Conv2d(4, 3, 1),
        ]
        model, batches = chain([*blocks, function(F.relu6), nn.Conv2d(3, 2, 1)], 2)
        lowered = lower(calibrated(model, batches))
        results = shadowed(lowered, model, batches[0])
        exact, rounded = block_values(model, batches[0]), quantized_values(lowered, batches[0])
        assert {"_0", "_2", "_4"} <= set(results) and "_6" not in results
        for place in (0, 2, 4):
            x = torch.quantize_per_tensor(
                exact[place], rounded[place].q_scale(), rounded[place].q_zero_point(), torch.quint8
            )
            outputs = results[f"_{place}"]["node_output"]
            assert_same(outputs["a"][0]["values"], [lowered.get_submodule(str(place))(x)])
            assert_same(outputs["b"][0]["values"], [exact[place + 1]])
        reasons = [line.rpartition(", ")[2] for line in capsys.readouterr().out.splitlines()]
        assert "unsupported" in reasons and reasons[-1] == "unknown input qparams"

    def test_quantized_shadows_itself(self):
        _, batches, prepared = prepared_chain("linear")
        first, second = lower(prepared), lower(prepared)
        results = shadowed(first, second, batches[0])
        assert_same(only(column(results, "node_output", "a")), quantized_values(second, batches[0])[1:])

    def test_shadows_of_concatenation_and_of_computed_weights_are_left_out(self, capsys):
        def wiring(m, x):
            return m.last(torch.cat([F.linear(x, m.weight.sigmoid() * 2, m.bias), x], 1))

        model, batches = chain(
            [Net(wiring, weight=torch.randn(3, 4), bias=torch.randn(3), last=nn.Linear(7, 2))], 0
        )
        results = shadowed(model, copy.deepcopy(model), batches[0])
        assert list(results) == ["_0_last"]
        reasons = [line.rpartition(", ")[2] for line in capsys.readouterr().out.splitlines()]
        assert reasons == [
            "unknown dtype cast",
            "unsupported",
            "unhandled logic in subgraph copy",
            "unsupported",
        ]

    def test_shadow_with_a_computed_positional_argument_is_left_out(self, capsys):
        model = Net(lambda _, x: torch.ops.quantized.hardswish(x, x.q_scale(), 0))
        assert shadowed(model, model, (torch.quantize_per_tensor(torch.ones(2), 0.5, 0, torch.quint8),)) == {}
        assert capsys.readouterr().out.endswith(", unhandled logic in subgraph copy\n")

    @cases("bias", with_bias=True, without_bias=False)
    def test_shadow_of_a_function_with_keywords(self, bias):
        model, batches = chain([function(lambda x, w, b: F.linear(x, w, bias=b if bias else None), 3, 4)], 0)
        with known(shadow_copy_refuses_none, when=not bias):
            results = shadowed(model, copy.deepcopy(model), batches[0])
        assert_same(only(column(results, "node_output", "a")), block_values(model, batches[0])[1:])

    def test_dynamic_lstm_and_linear(self):
        model = Net(
            lambda m, x: m.scores(m.lstm(x[0], x[1])[0]), lstm=nn.LSTM(4, 6, 2), scores=nn.Linear(6, 3)
        ).eval()
        x, state = inputs = torch.randn(5, 2, 4), (torch.randn(2, 2, 6), torch.randn(2, 2, 6))
        lowered = tq.quantize_dynamic(model)
        weights = ns.extract_weights("a", model, "b", lowered)
        expected = [weight for name, weight in model.lstm.named_parameters() if name.startswith("weight")]
        assert_same(only(column(weights, "weight", "a")), [expected, model.scores.weight])
        for quantized, weight in zip(only(column(weights, "weight", "b"))[0], expected, strict=True):
            assert_rounded_from(quantized, weight)
        assert_same(weight_utils.get_lstm_mod_weights(model.lstm), expected)
        assert_same(weight_utils.get_lstm_mod_weights(lowered.lstm), only(column(weights, "weight", "b"))[0])
        for results in (logged(model, lowered, [(inputs,)]), shadowed(model, lowered, (inputs,))):
            for name, source in [("a", model), ("b", lowered)]:
                assert_same(column(results, "node_output", name)[0], [source.lstm(x, state)])

    def test_static_float16(self):
        model, batches = chain([function(lambda *arguments: F.relu(F.linear(*arguments)), 3, 4)], 0)
        mapping = tq.QConfigMapping().set_global(tq.float16_static_qconfig)
        half = fx.static(
            model, batches, mapping, backend_config=get_test_only_legacy_native_backend_config()
        ).lowered
        weights = ns.extract_weights("a", model, "b", half)
        assert_same(only(column(weights, "weight", "b")), [model[0].weight.half()])
        results = logged(model, half, batches[:1])
        assert_same(only(column(results, "node_output", "b")), [run(half, batches[0]).half()])

    def test_float16_shadows_float(self):
        """The shadow is written as FX leaves it: each operand is rounded to 16 bits and back."""

        def rounded(x):
            return x.to(torch.half).dequantize()

        def half_linear(x, weight, bias):
            return F.relu(F.linear(rounded(x), rounded(weight), rounded(bias))).to(torch.half)

        model, batches = chain([function(lambda *arguments: F.relu(F.linear(*arguments)), 9, 4)], 0)
        half = copy.deepcopy(model)
        half[0].function = lambda m, x: half_linear(x, m.weight, m.bias)
        results = shadowed(half, model, batches[0])
        assert [run(half, batches[0]).tolist()] == [
            x.tolist() for x in only(column(results, "node_output", "a"))
        ]

    @cases("shadow_is_float", by_float=True, by_quantized=False)
    def test_shadow_of_an_operator_that_takes_a_list(self, shadow_is_float):
        def quantized_cat(_, pair):
            return torch.ops.quantized.cat([pair[0], pair[1]], 0, 0.5, 3)

        related, types = (
            mappings.get_base_name_to_sets_of_related_ops(),
            mappings.get_node_type_to_io_type_map(),
        )
        related["joining"] = {torch.hstack, torch.ops.quantized.cat}
        types["funs_io_type_fp32"].add(torch.hstack)
        pair = [
            torch.quantize_per_tensor(torch.tensor([value]), 0.5, 3, torch.quint8) for value in (1.0, 2.5)
        ]
        shadow = (
            Net(lambda _, pair: torch.hstack([pair[0], pair[1]])) if shadow_is_float else Net(quantized_cat)
        )
        options = {"base_name_to_sets_of_related_ops": related, "node_type_to_io_type_map": types}
        (layer,) = shadowed(shadow, Net(quantized_cat), (pair,), should_log_inputs=True, **options).values()
        for name, is_quantized in [("a", not shadow_is_float), ("b", True)]:
            inputs = [
                (log["index_of_arg"], log["index_within_arg"], *log["values"])
                for log in layer["node_input"][name]
            ]
            assert_same(
                inputs, [(0, place, x if is_quantized else x.dequantize()) for place, x in enumerate(pair)]
            )
            assert layer["node_output"][name][0]["values"][0].dequantize().tolist() == [1, 2.5]

    def test_user_defined_operators(self):
        class Doubling(nn.GLU):
            __module__ = nn.GLU.__module__  # So that the tracer takes it for a leaf.

            def forward(self, x):
                return 2 * x

        related, types = (
            mappings.get_base_name_to_sets_of_related_ops(),
            mappings.get_node_type_to_io_type_map(),
        )
        extractors = weight_utils.get_op_to_type_to_weight_extraction_fn()
        first, second, x = nn.Sequential(Doubling()), nn.Sequential(nn.Softsign()), torch.tensor([1.0, 3.0])
        mappings.add_op_to_sets_of_related_ops(related, Doubling, None)
        mappings.add_op_to_sets_of_related_ops(related, nn.Softsign, Doubling)
        types["mods_io_type_fp32"] |= {Doubling, nn.Softsign}
        extractors["call_module"][Doubling] = lambda module: "two"
        known_ops = {"base_name_to_sets_of_related_ops": related}
        weights = ns.extract_weights(
            "a", first, "b", second, op_to_type_to_weight_extraction_fn=extractors, **known_ops
        )
        assert column(weights, "weight", "a") == [["two"]]
        for results in (
            logged(first, second, [(x,)], **known_ops),
            shadowed(first, second, (x,), node_type_to_io_type_map=types, **known_ops),
        ):
            assert [column(results, "node_output", name)[0][0].tolist() for name in "ab"] == [
                [2, 6],
                [0.5, 0.75],
            ]

    @pytest.mark.flow("script")
    def test_scripted_loggers_and_comparison(self):
        model, batches = chain([nn.Linear(4, 3)], 0)
        lowered = lower(calibrated(model, batches))
        models = [torch.jit.script(one) for one in ns.add_loggers("a", model, "b", lowered, ns.OutputLogger)]
        for instrumented in models:
            calibrate(instrumented, batches)
        results = ns.extract_logger_info(*models, ns.OutputLogger, "b")
        ns.extend_logger_results_with_comparison(results, "a", "b", utils.compute_sqnr, "sqnr")
        expected = [sqnr(run(model, batch), run(lowered, batch)) for batch in batches]
        assert column(results, "node_output", "b", "sqnr") == [pytest.approx(expected, abs=1e-3)]
