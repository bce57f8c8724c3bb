"""torchao's convert began as a copy of FX's. On what ``prepare_fx`` makes, the two must still agree."""

import copy
from functools import partial

import pytest
import torch
import torch.ao.quantization as tq
import torch.nn.functional as F
from torch import nn
from torch.ao.quantization import quantize_fx
from torch.ao.quantization.fx.custom_config import ConvertCustomConfig, PrepareCustomConfig

from qtest import instantiate_backend_tests, parametrize
from qtest.defects import unsupported
from qtest.graph.cases import Net
from qtest.graph.fx import native_backend
from qtest.graph.stages import run
from qtest.suites.passes.cases import cases

pytestmark = [pytest.mark.torchao, pytest.mark.flow("pt2e", "fx")]

STATIC, DYNAMIC = tq.default_per_channel_qconfig, tq.default_dynamic_qconfig


def everywhere(qconfig):
    return tq.QConfigMapping().set_global(qconfig)


def layers(wiring=lambda m, x: F.linear(m.block(m.first(x).sin()), m.weight)):
    block = nn.Sequential(nn.Linear(4, 4), nn.ReLU())
    return Net(wiring, first=nn.Linear(4, 4), block=block, weight=torch.randn(4, 4))


def recurrent():
    return Net(lambda m, x: m.cell(m.lstm(x[None])[0][0]), lstm=nn.LSTM(4, 4), cell=nn.GRUCell(4, 4))


def quantized_at_ends(inputs=(0,)):
    return PrepareCustomConfig().set_input_quantized_indexes(inputs).set_output_quantized_indexes([0])


def standalone():
    options = everywhere(STATIC), (torch.ones(3, 4),), quantized_at_ends(), None
    return PrepareCustomConfig().set_standalone_module_name("block", *options)


def ends_in(container):
    return partial(layers, lambda m, x: container(m.first(x)))


def outline(model):
    nodes = [(node.op, node.target, str(node.args)) for node in model.graph.nodes]
    return nodes, [(name, type(module).__qualname__) for name, module in model.named_modules()]


@instantiate_backend_tests(only_for="x86")
class TestPT2EConvertAgainstFX:
    @cases(
        "make, mapping, custom",
        static=(layers, everywhere(STATIC).set_module_name("first", None), PrepareCustomConfig),
        dynamic=(layers, everywhere(DYNAMIC), PrepareCustomConfig),
        float16=(layers, everywhere(tq.float16_dynamic_qconfig), PrepareCustomConfig),
        training=(layers, everywhere(tq.default_qat_qconfig), PrepareCustomConfig),
        recurrent=(recurrent, everywhere(DYNAMIC), PrepareCustomConfig),
        standalone=(layers, everywhere(STATIC), standalone),
        quantized_ends=(layers, everywhere(STATIC), quantized_at_ends),
        quantized_list=(ends_in(lambda y: ([y], y)), everywhere(STATIC), partial(quantized_at_ends, ())),
        quantized_dict=(ends_in(lambda y: {"y": y}), everywhere(STATIC), partial(quantized_at_ends, ())),
    )
    @parametrize("stage", ["decomposed", "reference", "lowered", "without_block"], name_fn=str)
    def test_convert(self, monkeypatch, make, mapping, custom, stage):
        from torchao.quantization.pt2e import convert

        if stage == "decomposed" and mapping.global_qconfig is tq.float16_dynamic_qconfig:
            unsupported("FX has no decomposed form of a float16 weight")
        monkeypatch.setattr(convert, "_is_activation_post_process", tq.observer._is_activation_post_process)
        training, x = mapping.global_qconfig is tq.default_qat_qconfig, torch.randn(3, 4)
        prepare = quantize_fx.prepare_qat_fx if training else quantize_fx.prepare_fx
        prepared = prepare(make(), mapping, (x,), custom(), backend_config=native_backend())
        prepared(x)
        prepared.note = "kept"
        options = {
            "is_reference": stage != "lowered",
            "convert_custom_config": ConvertCustomConfig().set_preserved_attributes(["note"]),
            "backend_config": native_backend(),
        }
        if stage == "decomposed":
            options["is_decomposed"] = True
        if stage == "without_block":
            options["qconfig_mapping"] = copy.deepcopy(mapping).set_module_name("block", None)
        twin = copy.deepcopy(prepared)
        twin.note = "kept"
        ours, theirs = convert._convert_fx(prepared, **options), quantize_fx._convert_fx(twin, **options)
        assert outline(ours) == outline(theirs) and ours.note == "kept"
        assert not any(hasattr(module, "qconfig") for module in ours.modules())
        if custom is quantized_at_ends:
            x = torch.quantize_per_tensor(x, 0.1, 60, torch.quint8)
        if stage != "decomposed":
            torch.testing.assert_close(run(ours, (x,)), run(theirs, (x,)), rtol=0, atol=0)
