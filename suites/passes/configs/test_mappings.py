"""Qconfig mappings, and the tables that say which module replaces which."""

import re

import pytest
import torch
import torch.ao.nn.quantized as nnq
import torch.ao.quantization as tq
import torch.nn.functional as F
from torch import nn
from torch.ao.nn import qat
from torch.ao.quantization import qconfig_mapping
from torch.ao.quantization import quantization_mappings as tables

from qtest import instantiate_parametrized_tests, parametrize
from qtest.suites.passes.cases import cases
from qtest.suites.passes.configs.summary import summary

pytestmark = pytest.mark.flow("eager")

UNIT = [nn.Sigmoid, torch.sigmoid, "sigmoid", "sigmoid_", nn.Softmax]
UNIT += [nn.Hardsigmoid, F.hardsigmoid, "hardsigmoid", "hardsigmoid_"]
SIGNED_UNIT = [nn.Tanh, torch.tanh, "tanh", "tanh_"]
FIXED = dict.fromkeys(UNIT, "FixedQParams quint8 tensor_affine 0..255 scale=1/256 zero=0")
FIXED |= dict.fromkeys(SIGNED_UNIT, "FixedQParams quint8 tensor_affine 0..255 scale=1/128 zero=128")
TRANSPOSED = [nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d]
TRANSPOSED += [F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d]

RENAMED = {
    "QuantStub": "Quantize",
    "DeQuantStub": "DeQuantize",
    "FloatFunctional": "QFunctional",
    "NonDynamicallyQuantizableLinear": "Linear",
}


def summaries(qconfig):
    return tuple(map(summary, qconfig))


@instantiate_parametrized_tests
class TestUtils:
    def test_qconfig_mapping_keeps_the_last_setting_in_the_first_place(self):
        mapping = tq.QConfigMapping().set_global("old").set_global("all")
        for value in ("old", "new"):
            mapping.set_object_type(nn.Linear, value).set_module_name_regex("a.*", value)
            mapping.set_module_name("a", value).set_module_name_object_type_order("a", F.linear, 1, value)
            mapping.set_module_name(f"{value}er", None)
        expected = {
            "": "all",
            "object_type": [(nn.Linear, "new")],
            "module_name_regex": [("a.*", "new")],
            "module_name": [("a", "new"), ("older", None), ("newer", None)],
            "module_name_object_type_order": [("a", F.linear, 1, "new")],
        }
        assert mapping.to_dict() == expected
        assert vars(tq.QConfigMapping.from_dict(expected)) == vars(mapping)
        assert vars(tq.QConfigMapping.from_dict({})) == vars(tq.QConfigMapping())

    def test_qconfig_mapping_prints_each_style(self):
        lines = repr(tq.QConfigMapping().set_global("all").set_module_name("a", "one")).splitlines()
        assert lines[:5] == [
            "QConfigMapping (",
            " global_qconfig",
            "  all",
            " object_type_qconfigs",
            "  OrderedDict()",
        ]
        assert lines[7:9] + lines[-1:] == [" module_name_qconfigs", "  a: one", ")"]

    @cases("training", static=False, qat=True)
    @parametrize("engine", ["x86", "fbgemm", "qnnpack", "onednn"], name_fn="for_{}".format)
    def test_default_mapping(self, training, engine):
        mapping = (tq.get_default_qat_qconfig_mapping if training else tq.get_default_qconfig_mapping)(engine)
        activation, weight = summaries(
            (tq.get_default_qat_qconfig if training else tq.get_default_qconfig)(engine)
        )
        per_tensor = summary(tq.default_weight_fake_quant if training else tq.default_weight_observer)
        expected = {"reshape": ("ReuseInput quint8", "Noop float16")}
        expected[nn.PReLU] = summaries(tq.default_quint8_weight_qconfig)
        expected |= dict.fromkeys(
            TRANSPOSED, (activation, per_tensor if engine in ("x86", "fbgemm") else weight)
        )
        expected |= dict.fromkeys(
            [nn.LayerNorm, F.layer_norm], (activation, "Placeholder float32 tensor_affine")
        )
        expected |= {op: ("fake " * training + grid, per_tensor) for op, grid in FIXED.items()}
        assert summaries(mapping.global_qconfig) == (activation, weight)
        assert {op: summaries(qconfig) for op, qconfig in mapping.object_type_qconfigs.items()} == expected

    @cases(
        "make, default, prefix",
        static=(
            qconfig_mapping._get_symmetric_qnnpack_qconfig_mapping,
            tq.default_symmetric_qnnpack_qconfig,
            "",
        ),
        qat=(
            qconfig_mapping._get_symmetric_qnnpack_qat_qconfig_mapping,
            tq.default_symmetric_qnnpack_qat_qconfig,
            "fake ",
        ),
    )
    def test_symmetric_mapping_changes_all_but_fixed_operators(self, make, default, prefix):
        mapping = make()
        usual = mapping.global_qconfig
        others = {op: qconfig for op, qconfig in mapping.object_type_qconfigs.items() if qconfig is not usual}
        assert summaries(usual) == summaries(default)
        assert {op: summary(qconfig.activation) for op, qconfig in others.items()} == {
            op: prefix + grid for op, grid in FIXED.items()
        }

    @cases(
        "as_dict, as_mapping, as_qconfig",
        static=(tq.get_default_qconfig_dict, tq.get_default_qconfig_mapping, tq.get_default_qconfig),
        qat=(tq.get_default_qat_qconfig_dict, tq.get_default_qat_qconfig_mapping, tq.get_default_qat_qconfig),
    )
    def test_defaults_are_for_x86(self, as_dict, as_mapping, as_qconfig):
        with pytest.warns(FutureWarning, match=f"Please use `torch.ao.quantization.{as_mapping.__name__}`"):
            defaults = [as_dict()[""], as_mapping().global_qconfig, as_qconfig()]
        assert {summaries(qconfig) for qconfig in defaults} == {summaries(as_qconfig("x86"))}

    @cases(
        "table, package, size",
        static=(tables.get_default_static_quant_module_mappings, r"(intrinsic\.)?quantized\.modules", 49),
        embedding=(
            tables.get_embedding_static_quant_module_mappings,
            r"(intrinsic\.)?quantized\.modules",
            51,
        ),
        reference=(
            tables.get_default_static_quant_reference_module_mappings,
            r"quantized\.(reference|modules$)",
            15,
        ),
        dynamic=(
            tables.get_default_dynamic_quant_module_mappings,
            r"(intrinsic\.)?quantized\.(dynamic|modules\.embedding)",
            11,
        ),
        qat=(tables.get_default_qat_module_mappings, r"(intrinsic\.)?qat\.modules", 14),
        embedding_qat=(tables.get_embedding_qat_module_mappings, r"(intrinsic\.)?qat\.modules", 16),
        sparse=(tables.get_default_static_sparse_quant_module_mappings, r"sparse\.quantized\.linear", 1),
        sparse_dynamic=(
            tables.get_default_dynamic_sparse_quant_module_mappings,
            r"sparse\.quantized\.dynamic",
            1,
        ),
    )
    def test_modules_are_replaced_by_their_namesakes(self, table, package, size):
        assert len(table()) >= size
        for source, target in table().items():
            name = RENAMED.get(source.__name__, source.__name__)
            folded = re.sub(r"(?<=Linear)Bn1d|(?<=Conv)Bn", "", name)
            assert target.__name__ == (name if "qat" in package else folded)
            assert re.match(rf"torch\.ao\.nn\.{package}", target.__module__), target

    def test_editing_a_table_leaves_the_defaults_alone(self):
        for table in (
            tables.get_default_static_quant_module_mappings,
            tables.get_default_static_quant_reference_module_mappings,
            tables.get_default_static_sparse_quant_module_mappings,
            tables.get_default_qat_module_mappings,
            tables.get_default_float_to_quantized_operator_mappings,
        ):
            assert table() is not table()
        assert qat.Embedding in tables.get_embedding_static_quant_module_mappings()
        assert qat.Embedding not in tables.get_default_static_quant_module_mappings()

    def test_look_ups(self):
        static, dynamic = tables.get_static_quant_module_class, tables.get_dynamic_quant_module_class
        assert (static(nn.Linear), dynamic(nn.Linear)) == (nnq.Linear, nnq.dynamic.Linear)
        assert static(nn.Linear, is_reference=True) is torch.ao.nn.quantized.reference.Linear
        for look_up in (static, dynamic):
            assert look_up(nn.Linear, {nn.Linear: nn.GELU}) is nn.GELU
            with pytest.raises(
                AssertionError, match=r"GELU'> does not have a corresponding quantized module"
            ):
                look_up(nn.GELU)

    def test_functions_are_replaced_by_their_namesakes(self):
        for name in ("elu", "hardswish", "instance_norm", "layer_norm", "leaky_relu", "dropout"):
            assert tables.get_quantized_operator(getattr(F, name)) is getattr(torch.ops.quantized, name)
        with pytest.raises(AssertionError, match="Operator gelu does not have corresponding quantized op"):
            tables.get_quantized_operator("gelu")

    def test_module_lists_draw_on_every_table(self):
        sources = {nn.Sequential, nn.ELU, nn.GRU, torch.ao.nn.intrinsic.ConvBn2d}
        targets = {nnq.ELU, nnq.dynamic.GRU, torch.ao.nn.intrinsic.quantized.ConvReLU2d}
        assert tables.get_default_qconfig_propagation_list() & (sources | targets) == sources
        assert tables.get_default_compare_output_module_list() >= sources | targets
        assert tables.no_observer_set() == {nn.quantizable.LSTM, nn.quantizable.MultiheadAttention}

    def test_bounded_modules_get_a_fixed_grid_in_training(self):
        for kind in (nn.Sigmoid, nn.Hardsigmoid, nn.Softmax, nn.Tanh):
            assert summary(tables._get_special_act_post_process(kind())) == f"fake {FIXED[kind]}"
            assert tables._has_special_act_post_process(kind())
            assert not tables._has_special_act_post_process(kind().eval())
        assert not tables._has_special_act_post_process(nn.ReLU())
