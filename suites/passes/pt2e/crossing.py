"""The model catalog through PT2E."""

from collections import defaultdict

import pytest
from torch import nn

from qtest import parametrize, subtest
from qtest.catalog.defects.passes import pt2e as defects
from qtest.defects import end_as_known, known, unsupported
from qtest.graph import pt2e
from qtest.graph.crossing import Trial
from qtest.suites.passes.pt2e.graphs import outline

IN_FLOAT_WHEN_CALLED_TWICE = (
    defects.pt2e_earlier_calls_stay_float,
    defects.pt2e_later_calls_keep_float_weight,
)


def each_case(table, by_default=lambda case: True):
    """The cases that do not run ``by_default`` are nightly."""

    def marks(case):
        return [] if by_default(case) else [pytest.mark.nightly]

    return parametrize("case", [subtest(case, name=case.name, decorators=marks(case)) for case in table])


def must_be_quantized(module):
    return type(module) is nn.Linear or (type(module) is nn.Conv2d and module.padding != "same")


def cross(case, make_quantizer, flow=pt2e.static):
    """Every quantizer must take the weights of Linear and Conv2d. A model with neither may stay in float."""

    def quantize(name, model, batches):
        stages = flow(model, batches, quantizer=make_quantizer())
        # Folding a norm moves a weight by its last bit, and each channel's largest lies between two codes.
        if len(pt2e.calls(stages.prepared, "batch_norm")) == len(pt2e.calls(stages.reference, "batch_norm")):
            pt2e.assert_rounds_as_observed(stages)  # Before any other run has moved the observers on.
        return stages

    trial = Trial(f"pt2e_{flow.__name__}", case, None, case.model(), case.batches(), quantize)
    has_layers = any(map(must_be_quantized, trial.model.modules()))
    try:
        met = trial.judge()
    except AssertionError as error:
        if has_layers or not str(error).startswith("nothing is quantized"):
            raise
        unsupported("the quantizer leaves this model in float")
    if met:
        end_as_known(met)
    if has_layers:
        assert_weights_are_quantized(trial.stages.reference)


def assert_weights_are_quantized(model):
    by_layer = defaultdict(list)
    for node in pt2e.calls(model, "linear", "conv2d"):
        by_layer[list(node.meta["nn_module_stack"].values())[-1]].append(
            "dequantize" in str(node.args[1].target)
        )

    def in_one_call_each():
        assert all(calls[0] or calls[-1] for calls in by_layer.values())

    repeats = any(len(calls) > 1 for calls in by_layer.values())
    with known(*IN_FLOAT_WHEN_CALLED_TWICE, when=repeats, instead=in_one_call_each):
        assert all(map(all, by_layer.values())), f"a layer has a float weight: {outline(model)}"
