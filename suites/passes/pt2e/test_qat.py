"""PT2E quantization-aware training."""

import copy
import dataclasses
from functools import partial

import pytest
import torch
from torch import nn

from qtest import instantiate_backend_tests, parametrize, subtest
from qtest.catalog.defects.passes.pt2e import (
    pt2e_mode_switch_resets_arguments,
    pt2e_qat_resets_norm_arguments,
)
from qtest.defects import known
from qtest.graph import pt2e
from qtest.graph.assertions import assert_agree, assert_close_to_float, assert_preserves_float
from qtest.graph.cases import randomize_norms
from qtest.graph.diagnosis import sqnr
from qtest.graph.pt2e import calls
from qtest.suites.passes.cases import cases, drifting_batches
from qtest.suites.passes.pt2e.graphs import CASES, annotating, grids, outline, with_default_eps

pytestmark = [pytest.mark.torchao, pytest.mark.flow("pt2e")]


NIGHTLY = [
    subtest("mobilenet_v2", name="mobilenet_v2", decorators=[pytest.mark.nightly, pytest.mark.unabridged]),
    subtest("transformer", name="transformer", decorators=[pytest.mark.nightly]),
]


CONVOLUTIONS = ("conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d")


def around_norm(kind):
    """Rounds the operands of a convolution, and the output of its norm on the grid of its input."""
    from torchao.quantization import pt2e as tools

    by_channel = "per_channel" in kind
    weight = dataclasses.replace(
        pt2e.config().weight,
        observer_or_fake_quant_ctr=tools.FakeQuantize.with_args(
            observer=tools.PerChannelMinMaxObserver if by_channel else tools.MinMaxObserver
        ),
        qscheme=torch.per_channel_symmetric if by_channel else torch.per_tensor_symmetric,
        quant_min=-100,
        quant_max=100,
    )

    def product(rounders):
        (first, _), (second, zeros) = (each.calculate_qparams() for each in rounders)
        return first * second, zeros.int()

    def annotate(node, specs):
        if node.name in CONVOLUTIONS:
            x, filters, *rest = node.all_input_nodes
            inputs = {x: pt2e.config(training=True).input_activation, filters: weight}
            if "bias" in kind:
                grid = torch.int32, -(2**31), 2**31 - 1, weight.qscheme, 0
                inputs[rest[0]] = specs.DerivedQuantizationSpec([(x, node), (filters, node)], product, *grid)
            return (inputs,)
        if node.name == "batch_norm":
            return {}, specs.SharedQuantizationSpec((node.args[0].args[0], node.args[0]))

    return annotating(annotate)


@instantiate_backend_tests(only_for="x86")
class TestQuantizePT2EQAT:
    @parametrize("name", ["linear_relu", "conv2d", "residual_conv2d", "resnet", *NIGHTLY], name_fn=str)
    def test_convert(self, name):
        from torchao.quantization.pt2e import disable_observer, enable_fake_quant

        case = CASES[name]
        stages = pt2e.qat(case.model(), case.batches())
        assert_preserves_float(stages.original, stages.prepared, stages.inputs)
        assert not calls(stages.reference, "batch_norm") and calls(stages.reference, "dequantize_per_channel")
        assert_close_to_float(stages, case.sqnr)
        rounding = stages.prepared.apply(disable_observer).apply(enable_fake_quant)
        assert_agree(rounding, stages.reference, stages.inputs, case.sqnr + 5)

    @parametrize(
        "options", [subtest({}, name="default"), subtest({"eps": 0.3, "momentum": 0.4}, name="own_eps")]
    )
    def test_training_follows_the_float_model(self, options):
        """Without rounding, the folded form must give the same outputs, gradients and running statistics."""
        from torchao.quantization.pt2e import disable_fake_quant, enable_fake_quant

        model = randomize_norms(
            nn.Sequential(nn.Conv2d(3, 5, 2), nn.BatchNorm2d(5, **options), nn.ReLU())
        ).train()
        *batches, last = drifting_batches(4, 3, 5, 5)
        prepared = pt2e.prepare_qat(model, (last,)).apply(disable_fake_quant)

        def trains_with_defaults():
            assert sqnr(with_default_eps(model)(last), prepared(last)) > 90

        for batch in batches:
            outputs = [one(batch) for one in (prepared, model)]
            with known(pt2e_qat_resets_norm_arguments, when=bool(options), instead=trains_with_defaults):
                assert sqnr(*outputs) > 90, "the outputs differ, as with another eps"
            sum(output.square().mean() for output in outputs).backward()
        for name in ("0.weight", "1.weight", "1.bias"):
            assert sqnr(model.get_parameter(name).grad, prepared.get_parameter(name).grad) > 50, name
        torch.testing.assert_close(
            {name: prepared.get_buffer(name) for name, _ in model.named_buffers()},
            dict(model.named_buffers()),
        )
        assert 20 < sqnr(model(last), prepared.apply(enable_fake_quant)(last)) < 60

    @cases(
        "layer, shape, quantizer",
        conv1d=(partial(nn.Conv1d, padding=1), (5,), "per_channel"),
        conv1d_without_bias=(partial(nn.Conv1d, stride=2, bias=False), (5,), "per_tensor"),
        conv2d=(partial(nn.Conv2d, dilation=2), (5, 5), "per_tensor"),
        conv2d_without_bias=(partial(nn.Conv2d, bias=False), (4, 4), "per_channel"),
        transposed1d=(partial(nn.ConvTranspose1d, stride=2), (4,), "per_tensor"),
        transposed2d_without_bias=(partial(nn.ConvTranspose2d, bias=False), (3, 3), "per_tensor"),
        rounded_bias=(nn.Conv2d, (4, 4), "per_tensor with bias"),
        rounded_bias_per_channel=(nn.Conv2d, (4, 4), "per_channel with bias"),
    )
    def test_a_norm_trains_apart_and_is_folded_at_the_end(self, layer, shape, quantizer):
        from torchao.quantization import pt2e as tools
        from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e

        norm = (nn.BatchNorm1d, nn.BatchNorm2d)[len(shape) - 1](5)
        model, x = randomize_norms(nn.Sequential(layer(3, 5, 2), norm)), torch.randn(4, 3, *shape)
        prepared = pt2e.prepare_qat(model, (x,), around_norm(quantizer)).apply(tools.disable_fake_quant)
        assert sqnr(model(x), prepared(x)) > 90
        (convolution,) = calls(prepared, *CONVOLUTIONS)
        rounders = [prepared.get_submodule(each.target) for each in convolution.args[:2]]
        seen = []
        rounders[1].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
        tools.move_exported_model_to_eval(prepared)(x)
        fuse = partial(nn.utils.fuse_conv_bn_eval, transpose=model[0].transposed)
        folded = fuse(model[0].eval(), model[1].eval())
        torch.testing.assert_close(seen[0], folded.weight)
        converted = convert_pt2e(prepared)
        assert outline(converted).replace("W", "D").split().count("D") == 3 + ("bias" in quantizer)
        assert not calls(converted, "batch_norm", "sqrt", "div")
        assert len(shape) == 1 or not calls(converted, "add_"), "a 2-d norm no longer counts its batches"
        assert len(set(grids(converted))) == 1, "the output shares the input's grid"
        (convolution,) = calls(converted, *CONVOLUTIONS)
        assert (
            convolution.args[1].args[-3:] == (-100, 100, torch.int8) and "nn_module_stack" in convolution.meta
        )
        assert 25 < sqnr(folded(x), converted(x)) < 60

    @parametrize("eps", [subtest(1e-5, name="default"), subtest(0.3, name="own_eps")])
    def test_switching_modes(self, eps):
        from torchao.quantization.pt2e import allow_exported_model_train_eval

        model, x = (
            randomize_norms(nn.Sequential(nn.BatchNorm2d(3, eps), nn.Dropout())),
            torch.randn(8, 3, 5, 5),
        )
        exported = allow_exported_model_train_eval(pt2e.export(model, (x,)))
        exported.eval()

        def runs_with_defaults():
            assert sqnr(with_default_eps(model).eval()(x), exported(x)) > 90

        with known(pt2e_mode_switch_resets_arguments, when=eps != 1e-5, instead=runs_with_defaults):
            assert sqnr(copy.deepcopy(model).eval()(x), exported(x)) > 90, (
                "the outputs differ, as with another eps"
            )
        exported.train()
        output = exported(x)
        assert 0.35 < (output == 0).float().mean() < 0.65
        torch.testing.assert_close(output[output != 0], 2 * model[0](x)[output != 0])

    @parametrize("inplace", [False, True])
    def test_dropout_follows_each_switch(self, inplace):
        from torchao.quantization.pt2e import allow_exported_model_train_eval
        from torchao.quantization.pt2e.export_utils import model_is_exported

        model, x = nn.Sequential(nn.Tanh(), nn.Dropout(inplace=inplace)), torch.ones(200)
        exported = allow_exported_model_train_eval(pt2e.export(model.eval(), (x,)))
        for mode in (True, True, False, False, True):
            exported.train(mode)
            assert bool((exported(x) == 0).any()) is mode
        assert model_is_exported(exported)
        assert not model_is_exported(model) and not model_is_exported(torch.fx.symbolic_trace(model))
