"""PT2E quantization-aware training."""

import copy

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
from qtest.suites.passes.cases import drifting_batches
from qtest.suites.passes.pt2e.graphs import CASES

pytestmark = [pytest.mark.torchao, pytest.mark.flow("pt2e")]


def with_default_eps(model):
    result = copy.deepcopy(model)
    next(module for module in result if isinstance(module, nn.BatchNorm2d)).eps = 1e-5
    return result


NIGHTLY = [
    subtest("mobilenet_v2", name="mobilenet_v2", decorators=[pytest.mark.nightly, pytest.mark.unabridged]),
    subtest("transformer", name="transformer", decorators=[pytest.mark.nightly]),
]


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
