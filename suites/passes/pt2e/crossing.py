"""The model catalog through PT2E. Exporting is slow, so the default tier takes a sample of it."""

import pytest
from torch import nn

from qtest import parametrize, subtest
from qtest.catalog.defects.passes.pt2e import pt2e_earlier_calls_stay_float
from qtest.defects import end_as_known, known, unsupported
from qtest.graph import pt2e
from qtest.graph.crossing import Trial
from qtest.suites.passes.pt2e.graphs import CASES, outline


def each_case(table, sample):
    sampled = [CASES[name] for name in sample]

    def marks(case):
        return [] if case in sampled else [pytest.mark.nightly]

    return parametrize("case", [subtest(case, name=case.name, decorators=marks(case)) for case in table])


def cross(case, make_quantizer):
    """Every quantizer must take the weights of Linear and Conv2d. A model with neither may stay in float."""

    def quantize(name, model, batches):
        return pt2e.static(model, batches, make_quantizer())

    trial = Trial("pt2e_static", case, None, case.model(), case.batches(), quantize)
    has_layers = any(type(module) in (nn.Linear, nn.Conv2d) for module in trial.model.modules())
    try:
        defects = trial.judge()
    except AssertionError as error:
        if has_layers or not str(error).startswith("nothing is quantized"):
            raise
        unsupported("the quantizer leaves this model in float")
    if defects:
        end_as_known(defects)
    pt2e.assert_rounds_as_observed(trial.stages)
    if has_layers:
        assert_weights_are_quantized(trial.stages.reference)


def assert_weights_are_quantized(model):
    layers = pt2e.calls(model, "linear", "conv2d")
    owners = [list(node.meta["nn_module_stack"].values())[-1] for node in layers]
    last_calls = [node for place, node in enumerate(layers) if owners[place] not in owners[place + 1 :]]

    def assert_quantized(nodes):
        for node in nodes:
            assert "dequantize" in str(node.args[1].target), f"{node} has a float weight: {outline(model)}"

    with known(
        pt2e_earlier_calls_stay_float,
        when=last_calls != layers,
        instead=lambda: assert_quantized(last_calls),
    ):
        assert_quantized(layers)
