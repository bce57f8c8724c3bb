"""N shadows: each subgraph of a float model beside copies that are quantized in several ways."""

import sys
from types import SimpleNamespace

import pytest
import torch
import torch.ao.quantization as tq
import torch.nn.functional as F
from torch import nn
from torch.ao.ns import _numeric_suite_fx as ns
from torch.ao.ns.fx import n_shadows_utils
from torch.ao.ns.fx.qconfig_multi_mapping import QConfigMultiMapping
from torch.ao.quantization import quantize_fx

from qtest import instantiate_backend_tests, instantiate_parametrized_tests
from qtest.catalog.defects.passes.numeric_suite import multi_mapping_moves_entries, n_shadows_keyword_tensor
from qtest.defects import known
from qtest.graph import fx
from qtest.graph.cases import Net
from qtest.graph.diagnosis import sqnr
from qtest.graph.stages import calibrate, run
from qtest.suites.passes.cases import cases
from qtest.suites.passes.configs.summary import summary
from qtest.suites.passes.numeric_suite.chains import (
    assert_same,
    block_values,
    calibrated,
    chain,
    function,
    linears,
)

pytestmark = pytest.mark.flow("numeric_suite", "fx")

FINE = tq.default_qconfig
COARSE = tq.QConfig(tq.MinMaxObserver.with_args(quant_min=0, quant_max=15), tq.default_weight_observer)


def everywhere(qconfig):
    return tq.QConfigMapping().set_global(qconfig)


def n_shadows(model, batches, candidates, **options):
    return ns.prepare_n_shadows_model(model, batches[0], candidates, fx.native_backend(), **options)


def measure(prepared, model, batches, **options):
    """Calibrates and converts the shadows, and gives what they log on the same batches."""
    calibrate(prepared, batches)
    converted = ns.convert_n_shadows_model(prepared, **options)
    ns.loggers_set_enabled(converted, True)
    assert_same([run(converted, batch) for batch in batches], [run(model, batch) for batch in batches])
    return ns.extract_results_n_shadows_model(converted)


def alone(block, inputs, qconfig):
    """The outputs of a block that was quantized by itself."""
    batches = [(x,) for x in inputs]
    lowered = quantize_fx.convert_fx(calibrated(nn.Sequential(block), batches, everywhere(qconfig)))
    return [run(lowered, batch) for batch in batches]


def wirings():
    return [
        nn.Sequential(nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4), nn.ReLU()),
        Net(lambda _, x: F.relu(x + x)),
        Net(lambda _, x: torch.cat([x, x], dim=1)),
        function(lambda x, w, b: F.conv2d(x, w, b, (1, 2), (0, 0), (1, 1), 1), 3, 8, 1, 1),
        Net(lambda _, x: x.mean(3)),
        function(F.linear, 2, 6),
    ]


@instantiate_backend_tests
class TestFXNumericSuiteNShadows:
    @cases("blocks, rank, qconfigs", linear=(linears, 0, [FINE, COARSE]), wirings=(wirings, 2, [FINE]))
    def test_n_shadows(self, blocks, rank, qconfigs):
        model, batches = chain(blocks(), rank)
        results = measure(
            n_shadows(model, batches, QConfigMultiMapping().set_global(qconfigs)), model, batches
        )
        grouped = n_shadows_utils.group_results_by_subgraph(results)
        compared = n_shadows_utils.create_results_comparison(grouped)
        values = [*zip(*(block_values(model, batch) for batch in batches), strict=True)]
        assert list(grouped) == [f"subgraph_{place}" for place in range(len(model))]
        for place, (logs, comparison) in enumerate(zip(grouped.values(), compared.values(), strict=True)):
            assert_same(logs["0"]["values"], values[place + 1])
            assert comparison["fqn"].startswith(str(place)) and len(comparison["candidates"]) == len(qconfigs)
            for (number, candidate), qconfig in zip(comparison["candidates"].items(), qconfigs, strict=True):
                outputs = logs[number]["values"]
                expected = alone(model[place], values[place], qconfig)
                assert sqnr(torch.cat(expected), torch.cat(outputs)) > 50  # A near tie may round either way.
                ratios = [sqnr(*pair) for pair in zip(outputs, values[place + 1], strict=True)]
                assert candidate["cmp_raw"].tolist() == pytest.approx(ratios, abs=0.01)
                assert candidate["cmp_mean"] == pytest.approx(sum(ratios) / 3, abs=0.01)
                assert ("quant_max=15" in candidate["qconfig_str"]) == (
                    qconfig == qconfigs[-1] != qconfigs[0]
                )

    @cases(
        "call, tensor_keyword",
        scalar=(lambda x: F.leaky_relu(x, negative_slope=0.3), False),
        sequence=(lambda x: torch.cat(tensors=[x, x], dim=1), False),
        tensor=(lambda x: torch.add(x, other=x), True),
    )
    def test_n_shadows_of_calls_with_keywords(self, call, tensor_keyword):
        model, batches = chain([function(call)], 0)
        with known(n_shadows_keyword_tensor, when=tensor_keyword):
            results = measure(
                n_shadows(model, batches, QConfigMultiMapping().set_global([FINE])), model, batches
            )
        outputs = results["model"]["node_output"]["subgraph_0_1"][0]["values"]
        assert sqnr(torch.cat([call(*batch) for batch in batches]), torch.cat(outputs)) > 25

    def test_n_shadows_leave_out_what_has_no_qconfig(self, capsys):
        model, batches = chain([nn.Linear(4, 4) for _ in range(3)], 0)
        candidates = QConfigMultiMapping().set_module_name("0", [FINE]).set_module_name("2", [FINE, COARSE])
        results = measure(n_shadows(model, batches, candidates), model, batches)
        assert [name[-3:] for name in results["model"]["node_output"]] == ["0_0", "0_1", "2_0", "2_1", "2_2"]
        assert capsys.readouterr().out.startswith("unable to find at least one qconfig for node %_1 ")

    def test_n_shadows_with_custom_steps(self):
        model, batches = chain([nn.Sequential(nn.Linear(4, 3)), nn.Linear(3, 2)], 0)

        def prepare(module, example_inputs, qconfig_mapping, instead):
            return quantize_fx.prepare_fx(module, everywhere(instead), example_inputs)

        def convert(module, how):
            return how(module)

        prepared = n_shadows(
            model,
            batches,
            QConfigMultiMapping().set_global([FINE]),
            custom_prepare_fn=prepare,
            custom_prepare_kwargs={"instead": COARSE},
            custom_tracer=quantize_fx.QuantizationTracer(["0"], []),
        )
        steps = {"custom_convert_fn": convert, "custom_convert_kwargs": {"how": quantize_fx.convert_fx}}
        logs = measure(prepared, model, batches, **steps)["model"]["node_output"]
        assert list(logs) == ["subgraph_0_0", "subgraph_0_1"]
        assert_same(
            logs["subgraph_0_1"][0]["values"],
            alone(model[1], [run(model[0], batch) for batch in batches], COARSE),
        )

    def test_n_shadows_add_loggers_carries_the_error_forward(self):
        blocks = [nn.Linear(4, 5), function(torch.sin), nn.Sequential(nn.Linear(5, 6), nn.ReLU())]
        model, batches = chain([*blocks, function(F.linear, 2, 6)], 0)
        mapping = everywhere(COARSE).set_module_name("2", None)
        prepared = ns._prepare_n_shadows_add_loggers_model(model, batches[0], mapping, fx.native_backend())
        logs = measure(prepared, model, batches)["model"]["node_output"]
        exact = [*zip(*(block_values(model, batch) for batch in batches), strict=True)]
        carried = alone(model[0], exact[0], COARSE)
        for place in range(3):
            carried = [run(model[place], (x,)) for x in carried] if place else carried
            assert_same(logs[f"subgraph_{place}_0"][0]["values"], exact[place + 1])
            assert_same(logs[f"subgraph_{place}_1"][0]["values"], carried)
        last = quantize_fx.convert_fx(calibrated(model[3:], [(x,) for x in exact[3]], everywhere(COARSE)))
        assert_same(logs["subgraph_3_1"][0]["values"], [last(x) for x in carried])

    @cases("qconfig", per_tensor=FINE, per_channel=tq.default_per_channel_qconfig)
    def test_n_shadows_compare_weights(self, qconfig):
        model, batches = chain(
            [function(F.linear, 5, 4), function(F.linear, 6, 5), function(F.linear, 3, 6)], 0
        )
        mapping = everywhere(qconfig).set_module_name("1", None)
        logs = ns._n_shadows_compare_weights(model, batches[0], mapping, fx.native_backend())["model"][
            "weight"
        ]
        assert [name[-3:] for name in logs] == ["0_0", "0_1", "2_0", "2_1"]
        for place in (0, 2):
            (exact,), (rounded,) = (logs[f"subgraph_{place}_{number}"] for number in (0, 1))
            weight = model[place].weight.detach()
            peak = (
                weight.abs().amax(1, keepdim=True)
                if qconfig.weight().qscheme == torch.per_channel_symmetric
                else weight.abs().max()
            )
            assert_same(exact["values"], [weight])
            assert ((rounded["values"][0].dequantize() - weight).abs() <= peak / 254).all()
            assert rounded["comparisons"] == pytest.approx(
                [sqnr(weight, rounded["values"][0].dequantize())], abs=0.01
            )
            for log in (exact, rounded):
                assert (log["fqn"], log["index_of_arg"], log["index_within_arg"]) == (str(place), 0, 0)

    def test_n_shadows_summary(self, monkeypatch, capsys):
        model, batches = chain([nn.Linear(4, 3)], 0)
        results = measure(
            n_shadows(model, batches, QConfigMultiMapping().set_global([FINE, COARSE])), model, batches
        )
        monkeypatch.setitem(sys.modules, "tabulate", None)
        ns.print_comparisons_n_shadows_model(results)
        assert "pip install tabulate" in capsys.readouterr().out
        monkeypatch.setitem(
            sys.modules, "tabulate", SimpleNamespace(tabulate=lambda rows, headers: (headers[:5], rows))
        )
        ns.print_comparisons_n_shadows_model(results)
        means = [
            torch.stack(results["model"]["node_output"][f"subgraph_0_{n}"][0]["comparisons"]).mean()
            for n in (1, 2)
        ]
        table = (
            ["node_name", "node_type", "fqn", "0", "1"],
            [["_0", "torch.nn.modules.linear.Linear", "0", *means]],
        )
        assert capsys.readouterr().out == f"{table}\n" and means[0] > means[1] + 6


def styles(candidates):
    """Each mapping as a dictionary, with ``FINE`` and ``COARSE`` as their number of levels."""

    def levels(qconfig):
        return qconfig and int(summary(qconfig.activation).rpartition("..")[2]) + 1

    return [
        {"": levels(mapping.global_qconfig)}
        | {
            entry[0]: levels(entry[-1])
            for key, entries in mapping.to_dict().items()
            if key
            for entry in entries
        }
        for mapping in candidates.qconfig_mappings_list
    ]


@instantiate_parametrized_tests
class TestQConfigMultiMapping:
    def test_n_shadows_mappings_are_padded_with_none(self):
        candidates = (
            QConfigMultiMapping().set_object_type(nn.ELU, [COARSE]).set_module_name_regex("r", [FINE])
        )
        candidates.set_global([FINE, COARSE, FINE, COARSE]).set_module_name("n", [COARSE, None])
        candidates.set_module_name_object_type_order("o", F.elu, 1, [COARSE, FINE])
        assert styles(candidates) == [
            {"": 128, nn.ELU: 16, "r": 128, "n": 16, "o": 16},
            {"": 16, nn.ELU: None, "r": None, "n": None, "o": 128},
        ]
        assert styles(
            QConfigMultiMapping.from_list_qconfig_mapping(candidates.qconfig_mappings_list)
        ) == styles(candidates)
        assert (
            repr(candidates).startswith("QConfigMultiMapping [\nQConfigMapping (")
            and repr(candidates).count("),\n") == 2
        )

    @cases("place", first=0, second=1)
    def test_n_shadows_mappings_keep_their_entries_when_joined(self, place):
        mappings = [everywhere(FINE), everywhere(COARSE)]
        mappings[place].set_module_name("n", FINE)
        joined = QConfigMultiMapping.from_list_qconfig_mapping(mappings)
        assert not mappings[1 - place].module_name_qconfigs

        def assert_entry_at(place):
            expected = [128 if one == place else None for one in (0, 1)]
            assert [entries["n"] for entries in styles(joined)] == expected, "the entry has moved"

        with known(multi_mapping_moves_entries, when=place == 1, instead=lambda: assert_entry_at(0)):
            assert_entry_at(place)


@instantiate_parametrized_tests
class TestFXNumericSuiteNShadowsParts:
    def test_n_shadows_take_example_inputs_from_one_run(self):
        model = Net(
            lambda m, x: m.inner[0](torch.add(x, other=m.w).clamp(min=2)),
            w=torch.ones(2),
            inner=nn.Sequential(nn.Softsign()),
        )
        traced = torch.fx.symbolic_trace(model)
        n_shadows_utils.OutputProp(traced).propagate(torch.tensor([-1.0, 2.0]))
        *values, _ = (node.traced_result.tolist() for node in traced.graph.nodes)
        assert values == [[-1, 2], [1, 1], [0, 3], [2, 3], pytest.approx([2 / 3, 3 / 4])]

    def test_n_shadows_copy_a_chain_with_its_constants(self):
        model = Net(
            lambda m, x: m.second(m.first(torch.stack([x, x], 1)).clamp(0, 2.5)),
            first=nn.Softsign(),
            second=nn.Tanh(),
        )
        traced, x = torch.fx.symbolic_trace(model), torch.randn(3)
        _, first, *_, last, _ = traced.graph.nodes
        copied = n_shadows_utils.create_submodule_from_subgraph(traced, first, last)
        assert torch.equal(copied(x, x), model(x)) and [name for name, _ in copied.named_children()] == [
            "mod_0",
            "mod_1",
        ]

    @cases(
        "function, message",
        binary=(lambda m, x: (x.tanh() + x).sin(), "Unexpected binary function target"),
        tensor=(lambda m, x: x.tanh().sub(x).sin(), "arg of type .*Node.* not handled yet"),
        fork=(lambda m, x: (lambda y: y.sin().sub(y))(x.tanh()), "tanh has more than 1 users"),
    )
    def test_n_shadows_refuse_to_copy_what_is_not_a_chain(self, function, message):
        traced = torch.fx.symbolic_trace(Net(function))
        _, first, *_, last, _ = traced.graph.nodes
        with pytest.raises(AssertionError, match=message):
            n_shadows_utils.create_submodule_from_subgraph(traced, first, last)

    def test_n_shadows_refuse_to_have_their_arguments_overridden(self):
        model, batches = chain([nn.Linear(4, 3)], 0)
        options = {
            "custom_prepare_fn": quantize_fx.prepare_fx,
            "custom_prepare_kwargs": {"example_inputs": ()},
        }
        with pytest.raises(AssertionError, match="cannot specify example_inputs in custom_prepare_kwargs"):
            n_shadows(model, batches, QConfigMultiMapping().set_global([FINE]), **options)
