"""The backend configs that torch ships, checked against rules that follow from each operator's name."""

import operator
import re
from collections import Counter
from importlib import import_module

import pytest
import torch
from torch import nn
from torch.ao.nn import intrinsic, qat
from torch.ao.nn.quantized import reference
from torch.ao.quantization.backend_config import (
    DTypeConfig,
    DTypeWithConstraints,
    ObservationType,
    native,
    onednn,
    tensorrt,
    utils,
)
from torch.ao.quantization.backend_config import _common_operator_config_utils as common
from torch.ao.quantization.utils import MatchAllNode
from torch.utils._pytree import tree_leaves, tree_map

from qtest import instantiate_parametrized_tests, parametrize
from qtest.graph.cases import randomize_norms
from qtest.suites.passes.cases import cases

pytestmark = pytest.mark.flow("fx")

FAMILIES = {
    "conv": "conv.*",
    "linear": "linear.*|addmm|mm",
    "recurrent": "gru.*|lstm.*|rnn.*",
    "embedding": "embedding.*",
    "binary": "add|sub|mul|matmul",
    "fixed": "(hard)?sigmoid|tanh|softmax",
    "layer_norm": "layernorm",
    "batch_norm": "batchnorm.*|bnrelu.*",
    "rescaling": "elu|leakyrelu|prelu|hardswish|dropout|groupnorm|instancenorm.*",
    "shape": "shape|size",
    "sharing": ".*",
}
# Input, weight, bias and output; a star marks dynamic quantization.
U8, S8 = "quint8///quint8", "qint8///qint8"
U8_WEIGHTED, S8_WEIGHTED = "quint8/qint8/float32/quint8", "qint8/qint8/float32/qint8"
DYNAMIC, DYNAMIC_HALF = "quint8/qint8/float32/float32*", "float16/float16/float32/float32*"
HALF, TABLE = "float16/float16/float16/float16", "float32/quint8//float32"

# For each family, the least number of patterns and the dtypes that they take.
FBGEMM = {
    "conv": (57, U8_WEIGHTED),
    "linear": (12, U8_WEIGHTED, DYNAMIC, DYNAMIC_HALF),
    "recurrent": (5, DYNAMIC, DYNAMIC_HALF),
    "embedding": (4, TABLE, "float32/quint4x2//float32"),
    "binary": (17, U8),
    "fixed": (13, U8),
    "batch_norm": (8, U8),
    "rescaling": (14, U8),
    "shape": (2, U8),
    "sharing": (60, U8),
}
NATIVE = FBGEMM | {"layer_norm": (2, "quint8/float32/float32/quint8")}
SIGNED_TOO = {U8: S8, U8_WEIGHTED: S8_WEIGHTED}
EXPECTED = {
    "native": NATIVE,
    "fbgemm": FBGEMM,
    "x86": FBGEMM | {"binary": (17, U8_WEIGHTED), "fixed": (13, U8_WEIGHTED)},
    "qnnpack": {
        family: (count, SIGNED_TOO[dtypes[0]], *dtypes) if dtypes[0] in SIGNED_TOO else (count, *dtypes)
        for family, (count, *dtypes) in FBGEMM.items()
        if family != "shape"
    },
    "onednn": {family: row for family, row in NATIVE.items() if family != "shape"}
    | {
        "conv": (75, U8_WEIGHTED),
        "linear": (23, U8_WEIGHTED, DYNAMIC),
        "recurrent": (5, DYNAMIC),
        "embedding": (4, "float32/qint8//float32"),
    },
    "test_only_legacy_native": NATIVE
    | {family: (*NATIVE[family], HALF) for family in ("linear", "binary", "fixed", "sharing")},
    "tensorrt": {
        "conv": (57, S8_WEIGHTED),
        "linear": (13, S8_WEIGHTED),
        "binary": (17, S8_WEIGHTED),
        "shape": (2, S8),
        "sharing": (60, S8),
    },
    "executorch": {
        "conv": (16, S8_WEIGHTED, U8_WEIGHTED),
        "linear": (3, S8_WEIGHTED, U8_WEIGHTED, DYNAMIC, "qint8/qint8/float32/float32*", DYNAMIC_HALF),
        "embedding": (5, TABLE),
        "binary": (24, S8, U8_WEIGHTED),
        "batch_norm": (1, S8, U8),
        "rescaling": (6, S8, U8),
        "sharing": (29, S8, U8),
    },
    "qnnpack_pt2e": {
        family: (count, U8_WEIGHTED)
        for family, count in [("conv", 3), ("linear", 2), ("binary", 6), ("sharing", 2)]
    },
}
MODULES = {"test_only_legacy_native": "native", "qnnpack_pt2e": "_qnnpack_pt2e"}
each_backend = parametrize("name", list(EXPECTED), name_fn="of_{}_config".format)


def shipped(name):
    module = import_module(f"torch.ao.quantization.backend_config.{MODULES.get(name, name)}")
    return getattr(module, f"get_{name}_backend_config")()


def operators(config):
    """The operators of a pattern, in the order in which they run."""
    parts = tree_leaves(utils._get_pattern_in_reversed_nested_tuple_format(config))[::-1]
    return [part for part in parts if part is not MatchAllNode and not isinstance(part, int)]


def plain_name(part):
    return getattr(part, "__name__", part).partition(".")[0].replace("_", "").lower()


def family_of(config):
    name = plain_name(operators(config)[0])
    return next(family for family, names in FAMILIES.items() if re.fullmatch(names, name))


def signature(dtypes):
    parts = dtypes.input_dtype, dtypes.weight_dtype, dtypes.bias_dtype, dtypes.output_dtype
    return "/".join(str(part or "").removeprefix("torch.") for part in parts) + "*" * bool(dtypes.is_dynamic)


@instantiate_parametrized_tests
class TestBackendConfig:
    @each_backend
    def test_operators_and_dtypes(self, name):
        configs = shipped(name).configs
        counts = Counter(map(family_of, configs))
        assert not Counter({family: count for family, (count, *_) in EXPECTED[name].items()}) - counts
        for config in configs:
            _, *expected = EXPECTED[name][family_of(config)]
            if name == "test_only_legacy_native" and config.pattern is torch.cat:
                expected.remove(HALF)
            assert [signature(dtypes) for dtypes in config.dtype_configs] == expected, config

    @each_backend
    def test_observation(self, name):
        own, shared, unobserved = map(ObservationType, range(3))
        assert (shared.name, unobserved.name) == (
            "OUTPUT_SHARE_OBSERVER_WITH_INPUT",
            "INPUT_OUTPUT_NOT_OBSERVED",
        )
        expected = {
            "sharing": shared,
            "shape": unobserved,
            "rescaling": shared if name == "executorch" else own,
        }
        for config in shipped(name).configs:
            assert config.observation_type == expected.get(family_of(config), own), config
            takes_scalars = family_of(config) == "binary" and config.pattern is not torch.matmul
            by_tensors = {0: own, 1: shared, 2: own} if takes_scalars else {}
            assert config._num_tensor_args_to_observation_type == by_tensors, config

    @each_backend
    def test_weights_are_found_where_functions_take_them(self, name):
        places = {
            "linear|conv(transpose)?.d|convolution": {"weight": 1, "bias": 2},
            "layernorm|groupnorm": {"weight": 2, "bias": 3},
            "instancenorm": {"weight": 3, "bias": 4},
            "embedding|mm": {"weight": 1},
            "addmm": {"bias": 0, "weight": 2} | ({"input": 1} if name == "tensorrt" else {}),
        }
        for config in shipped(name).configs:
            first, *rest = operators(config)
            if not isinstance(first, type) and (not rest or name == "qnnpack_pt2e"):
                found = (place for names, place in places.items() if re.fullmatch(names, plain_name(first)))
                assert config._input_type_to_index == next(found, {}), config

    @each_backend
    def test_weighted_modules_name_their_counterparts(self, name):
        for config in shipped(name).configs:
            kind = config.pattern
            if not isinstance(kind, type) or family_of(config) not in (
                "conv",
                "linear",
                "recurrent",
                "embedding",
            ):
                continue
            root = (
                re.sub(r"Bn1d$|Tanh", "", kind.__name__)
                if kind.__name__.startswith("Linear")
                else kind.__name__
            )
            root = re.sub(r"Bn|Add|(Leaky)?ReLU", "", root)
            is_qat = ".qat." in kind.__module__
            trained_as = getattr(qat, kind.__name__, None) or getattr(intrinsic.qat, kind.__name__, None)
            assert config.qat_module is (None if is_qat else trained_as), config
            if is_qat or not re.match("Conv(Bn|ReLU)", kind.__name__):  # These convert through their parts.
                assert config.root_module is getattr(nn, root), config
                assert config.reference_quantized_module is getattr(reference, root), config

    @each_backend
    def test_fusions_name_the_module_that_their_parts_spell(self, name):
        for config in shipped(name).configs:
            first, *rest = operators(config)
            assert (config.fuser_method is not None) == (isinstance(first, type) and bool(rest)), config
            if config.fuser_method and "Transpose" not in first.__name__:
                spelled = "".join(map(plain_name, operators(config))).replace("batchnorm", "bn")
                if re.search("add|leaky", spelled):  # Fused for inference only, so the norm is folded away.
                    spelled = re.sub("bn.d", "", spelled)
                rank = re.search(r"\dd|$", spelled)[0]
                assert plain_name(config.fused_module) == spelled.replace(rank, "") + rank, config

    @each_backend
    def test_constraints(self, name):
        """Bounded operators have one grid. XNNPACK's signed kernels have a least scale and no -128."""
        for config in shipped(name).configs:
            for dtypes in config.dtype_configs:
                activation, weight = (
                    DTypeWithConstraints(dtypes.input_dtype),
                    DTypeWithConstraints(dtypes.weight_dtype),
                )
                if family_of(config) == "fixed" and dtypes.input_dtype == torch.quint8:
                    grid = (1 / 128, 128) if plain_name(config.pattern) == "tanh" else (1 / 256, 0)
                    activation = DTypeWithConstraints(torch.quint8, 0, 255, None, None, *grid)
                elif name != "tensorrt" and dtypes.input_dtype == torch.qint8:
                    activation.scale_min_lower_bound = 2**-12
                    weight = (
                        DTypeWithConstraints(torch.qint8, -127, 127, 2**-12)
                        if dtypes.weight_dtype
                        else weight
                    )
                assert dtypes.input_dtype_with_constraints == activation, config
                assert dtypes.weight_dtype_with_constraints == weight, config
                if dtypes.output_dtype == dtypes.input_dtype:
                    assert dtypes.output_dtype_with_constraints == activation, config

    @cases("bound", lower="scale_min_lower_bound", upper="scale_max_upper_bound")
    def test_fixed_grid_refuses_a_scale_bound(self, bound):
        dtypes = DTypeConfig(DTypeWithConstraints(torch.quint8, **{bound: 0.5}))
        with pytest.raises(ValueError, match=f"{bound} is invalid for fixed qparams ops"):
            common._get_fixed_qparams_op_configs([dtypes])

    def test_dictionary_forms(self):
        for as_dict, name, size in [
            (native.get_native_backend_config_dict(), "native", 194),
            (native.get_test_only_legacy_native_backend_config_dict(), "_native_and_fp16", 194),
            (tensorrt.get_tensorrt_backend_config_dict(), "tensorrt", 149),
        ]:
            assert as_dict["name"] == name and len(as_dict["configs"]) >= size

    def test_getters_pick_the_root_and_the_extra_input(self):
        configs = [config for name in ("onednn", "qnnpack_pt2e") for config in shipped(name).configs]
        nested = [config for config in configs if config._pattern_complex_format]
        assert len(nested) == 17
        for config in nested:
            assert config._root_node_getter(config._pattern_complex_format) is operators(config)[0]
            if config._pattern_complex_format[0] is operator.getitem:
                assert config._pattern_complex_format[-1] == 0, "the pooled values come before their indices"
            if config.fuser_method:
                assert config._extra_inputs_getter(config._pattern_complex_format) == [MatchAllNode]

    def test_onednn_fusers_preserve_the_float_result(self):
        x, other = torch.randn(2, 3, 4, 4), torch.randn(2, 5, 4, 4)
        parts = {nn.Conv2d: nn.Conv2d(3, 5, 1), nn.BatchNorm2d: nn.BatchNorm2d(5), nn.ReLU: nn.ReLU()}
        randomize_norms(nn.ModuleList(parts.values())).eval()
        for config in shipped("onednn").configs:
            if config._pattern_complex_format:
                arguments = tree_map(lambda part: parts.get(part, part), config._pattern_complex_format)
                expected = x
                for part in operators(config):
                    expected = parts[part](expected) if part in parts else expected + other
                fused = config.fuser_method(False, *arguments)
                assert type(fused) is config.fused_module
                torch.testing.assert_close(fused(x, other), expected)
                if nn.BatchNorm2d in operators(config):
                    with pytest.raises(NotImplementedError, match="Cannot fuse train modules"):
                        config.fuser_method(True, *arguments)

    def test_onednn_folds_a_norm_between_linear_and_leaky_relu(self):
        fuse, x = onednn._fuse_linear_bn_leaky_relu, torch.randn(6, 3)
        model = randomize_norms(nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5), nn.LeakyReLU(0.3))).eval()
        torch.testing.assert_close(fuse(False, *model)(x), model(x))
        with pytest.raises(NotImplementedError, match="Cannot fuse train modules"):
            fuse(True, *model)
        with pytest.raises(NotImplementedError, match="Cannot fuse eval modules"):
            fuse(False, nn.Identity().eval(), *model[1:])
        for odd_one in (model[0], model[2]):
            model.eval()
            odd_one.train()
            with pytest.raises(AssertionError, match="must be in the same mode"):
                fuse(False, *model)
