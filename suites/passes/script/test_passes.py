"""The TorchScript passes one at a time, and the options of the functions that run them."""

import copy
import io
import re
from collections import OrderedDict

import pytest
import torch
from torch import nn
from torch.ao import quantization as tq
from torch.ao.quantization.quantize_jit import _convert_ondevice_jit, _quantize_ondevice_dynamic_jit

from qtest import instantiate_backend_tests
from qtest.graph import eager, qconfigs, script
from qtest.graph.assertions import (
    assert_agree,
    assert_close_to_float,
    assert_kernels,
    assert_matches_reference,
    assert_preserves_float,
)
from qtest.graph.cases import narrowing_batches, randomize_norms
from qtest.graph.stages import calibrate
from qtest.suites.passes import by_hand
from qtest.suites.passes.cases import cases
from qtest.suites.passes.engines import skip_without_float16_weights
from qtest.suites.passes.inputs import images, rows

pytestmark = pytest.mark.flow("script")

each_placement = cases("inplace", copy=False, in_place=True)


def static():
    return {"": script.compiled_observers(qconfigs.static())}


def dynamic():
    return {"": script.compiled_observers(tq.default_dynamic_qconfig)}


def two_linears():
    return nn.Sequential(OrderedDict(first=nn.Linear(4, 6), second=nn.Linear(6, 3))).eval()


def compiled(model):
    return torch.jit.trace(model, rows(), check_trace=False)


def operators(model):
    """The linear and quantization operators of a graph, in order."""
    kinds = (node.kind() for node in model.inlined_graph.nodes())
    return " ".join(kind for kind in kinds if re.search("linear|quantize", kind) and "pack" not in kind)


class Gated(nn.Module):
    """Takes one of two branches, and has an attribute that neither uses."""

    def __init__(self):
        super().__init__()
        self.wide, self.narrow, self.note = nn.Linear(4, 6), nn.Linear(4, 6), 7

    def forward(self, x):
        if x.size(0) > 8:
            return self.wide(x)
        return self.narrow(x)


@instantiate_backend_tests
class TestQuantizeJitPasses:
    @each_placement
    def test_batch_norm_is_folded(self, inplace):
        model = randomize_norms(
            nn.Sequential(nn.Conv2d(4, 6, 2, bias=False), nn.BatchNorm2d(6, eps=0.3))
        ).eval()
        traced = script.to_torchscript(model, (images(),), traced=True)
        folded = tq.fuse_conv_bn_jit(traced, inplace)
        conv = getattr(folded, "0")
        torch.testing.assert_close((conv.weight, conv.bias), by_hand.fold(*model))
        assert (folded is traced, "batch_norm" in str(traced.inlined_graph)) == (inplace, not inplace)

    def test_agrees_with_eager_mode(self):
        model, batches = two_linears(), narrowing_batches(16, 4)
        stages = script.traced(model, batches, qconfigs.static())
        assert_preserves_float(eager.static(model, batches).lowered, stages.lowered, batches[0])

    def test_qconfig_reaches_only_its_submodule(self):
        settings = static() | {"second": None}
        lowered = tq.quantize_jit(compiled(two_linears()), settings, calibrate, [[(rows(),)]])
        assert (
            operators(lowered) == "aten::quantize_per_tensor quantized::linear aten::dequantize aten::linear"
        )

    @cases("inplace, debug", plain=(False, False), in_place_debug=(True, True))
    def test_quantize_in_one_call(self, inplace, debug):
        model, batches = two_linears(), narrowing_batches(16, 4)
        traced = compiled(model)
        result = tq.quantize_jit(traced, static(), calibrate, [batches], inplace, debug)
        assert (result is traced, "quantized::linear" in operators(result)) == (inplace, not debug)
        assert_agree(model, result, batches[0], 20)

    def test_passes_leave_their_argument_alone_by_default(self):
        traced = compiled(two_linears())
        before = str(traced.inlined_graph)
        assert tq.fuse_conv_bn_jit(traced) is not traced
        tq.prepare_jit(traced, static()), tq.prepare_dynamic_jit(traced, dynamic())
        (
            tq.quantize_jit(traced, static(), calibrate, [[(rows(),)]]),
            tq.quantize_dynamic_jit(traced, dynamic()),
        )
        assert str(traced.inlined_graph) == before

    def test_both_branches_are_quantized(self):
        model = Gated().eval()
        for batches in ([(rows(),), (rows()[:8],)], [(rows()[:8],), (rows(),)]):
            stages = script.static(torch.jit.script(model), batches)
            assert_kernels(stages, "quantize linear dequantize")
            assert_matches_reference(stages, 1)
            assert_close_to_float(stages, 22)

    def test_lowered_model_survives_saving(self):
        stages, saved = script.traced(two_linears(), [(rows(),)]), io.BytesIO()
        torch.jit.save(stages.lowered, saved)
        assert_preserves_float(stages.lowered, torch.jit.load(io.BytesIO(saved.getvalue())), stages.inputs)

    @cases(
        "call, error, message",
        not_compiled=(
            lambda: tq.prepare_jit(two_linears(), dynamic()),
            ValueError,
            "must be a script module",
        ),
        convert_not_compiled=(lambda: tq.convert_jit(two_linears()), ValueError, "must be a script module"),
        no_forward=(
            lambda: tq.prepare_jit(torch.jit.ScriptModule(), dynamic()),
            ValueError,
            "does not have forward",
        ),
        key=(
            lambda: tq.prepare_jit(compiled(two_linears()), {nn.Linear: None}),
            ValueError,
            r"only contain names",
        ),
        no_function=(lambda: tq.quantize_jit(None, {}, None, [1]), AssertionError, "calibration function"),
        no_data=(lambda: tq.quantize_jit(None, {}, calibrate, []), AssertionError, "calibration dataset"),
    )
    def test_refuses(self, call, error, message):
        with pytest.raises(error, match=message):
            call()


@instantiate_backend_tests
class TestDynamicQuantizeScriptJitPasses:
    @cases("inplace, debug", plain=(False, False), in_place_debug=(True, True))
    def test_quantize_in_one_call(self, inplace, debug):
        model = two_linears()
        traced = compiled(model)
        result = tq.quantize_dynamic_jit(traced, {"second": tq.per_channel_dynamic_qconfig}, inplace, debug)
        assert (result is traced, operators(result).count("linear_dynamic")) == (inplace, 0 if debug else 1)
        assert_agree(model, result, (rows(),), 25)

    def test_agrees_with_eager_mode(self):
        model = two_linears()
        assert_preserves_float(
            tq.quantize_dynamic(model), tq.quantize_dynamic_jit(compiled(model), dynamic()), (rows(),)
        )

    def test_float16_weights(self):
        skip_without_float16_weights()
        stages = script.traced_dynamic(two_linears(), [(rows(),)], tq.float16_dynamic_qconfig)
        assert_kernels(stages, "linear_dynamic_fp16 linear_dynamic_fp16")
        assert_close_to_float(stages, 55)

    @cases(
        "prepare, convert",
        static=(tq.prepare_jit, tq.convert_jit),
        dynamic=(tq.prepare_dynamic_jit, tq.convert_dynamic_jit),
    )
    def test_listed_attributes_are_kept(self, prepare, convert):
        settings = dynamic() if prepare is tq.prepare_dynamic_jit else static()
        prepared = prepare(torch.jit.script(Gated().eval()), settings)
        calibrate(prepared, [(rows(),), (rows()[:8],)])
        assert convert(prepared, preserved_attrs=["note"]).note == 7
        assert not hasattr(convert(prepared), "note")

    @each_placement
    def test_on_device_quantization(self, inplace):
        """The model gains methods that observe, quantize and then run it, for a device to call."""
        model, x = two_linears(), rows()
        scripted = torch.jit.script(copy.deepcopy(model))
        result = _quantize_ondevice_dynamic_jit(scripted, dynamic(), inplace=inplace)
        result.observe_forward(x)
        result.quantize_forward(x)
        assert (result is scripted) == inplace
        torch.testing.assert_close(result.quantized_forward(x), tq.quantize_dynamic(model)(x))

    def test_on_device_quantization_refuses(self):
        traced = compiled(two_linears())
        with pytest.raises(ValueError, match="only contain names"):
            _quantize_ondevice_dynamic_jit(traced, {nn.Linear: None})
        with pytest.raises(AssertionError, match="only tested for dynamic"):
            _convert_ondevice_jit(traced, "forward")
        with pytest.raises(AssertionError, match="Pass in valid method"):
            _convert_ondevice_jit(traced, "observe_forward", quant_type=tq.QuantType.DYNAMIC)


@instantiate_backend_tests(only_for="fbgemm")
class TestQuantizeJitArguments:
    """What the functions check and change before any kernel is chosen."""

    @cases("prepare", static=tq.prepare_jit, on_device=_quantize_ondevice_dynamic_jit)
    def test_every_key_must_be_a_name(self, prepare):
        with pytest.raises(ValueError, match="only contain names"):
            prepare(compiled(nn.Linear(4, 6)), dynamic() | {nn.Linear: None})

    def test_on_device_passes_need_a_script_module(self):
        for call in (_quantize_ondevice_dynamic_jit, _convert_ondevice_jit):
            with pytest.raises(ValueError, match="must be a script module"):
                call(two_linears(), dynamic())

    def test_passes_in_place_end_in_eval_mode(self):
        scripted = torch.jit.script(nn.Sequential(nn.Linear(4, 6)))
        assert tq.prepare_dynamic_jit(scripted, dynamic(), inplace=True) is scripted
        assert any("_observer_" in name for name, _ in scripted.named_modules())
        assert not tq.convert_dynamic_jit(scripted, debug=True).training
