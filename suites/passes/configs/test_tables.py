"""The tables that drive lowering, checked against each other and against the names of their entries."""

import inspect
import operator
import re

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.ao.nn import intrinsic
from torch.ao.nn.quantized import reference
from torch.ao.quantization import PlaceholderObserver, _correct_bias, get_fuser_method, utils
from torch.ao.quantization.backend_config import get_native_backend_config
from torch.ao.quantization.fx import _lower_to_native_backend as lowering
from torch.ao.quantization.fx.convert import _is_conversion_supported
from torch.ao.quantization.fx.prepare import _needs_obs_or_fq
from torch.ao.quantization.fx.utils import NON_QUANTIZABLE_WEIGHT_OPS
from torch.ao.quantization.quantize import get_default_custom_config_dict

from qtest import instantiate_parametrized_tests
from qtest.suites.passes.cases import cases

pytestmark = pytest.mark.flow("fx")

RANKS = (1, 2, 3)
CONVS, TRANSPOSED = ([f"{kind}{rank}d" for rank in RANKS] for kind in ("Conv", "ConvTranspose"))
POOLS = [f"{kind}Pool{rank}d" for kind in ("Max", "Avg", "AdaptiveAvg") for rank in RANKS]
SIZES = {"Conv": (2, 2, 1), "Linear": (2, 2), "BatchNorm": (2,), "ReLU": ()}
quantized = torch.ops.quantized


def call_of(operator):
    """A node that calls the function, method or type of module, and the modules that it may name."""
    graph = torch.fx.Graph()
    if isinstance(operator, type):
        return graph.create_node("call_module", "layer"), {"layer": operator.__new__(operator)}
    return graph.create_node("call_method" if isinstance(operator, str) else "call_function", operator), {}


def way_of_calling(operator):
    """As a function, as a method, as a module."""
    return not isinstance(operator, str | type), isinstance(operator, str), isinstance(operator, type)


def members(owner, names):
    return [getattr(owner, name) for name in (names.split() if isinstance(names, str) else names)]


@instantiate_parametrized_tests
class TestBackendConfig:
    @cases(
        "table, package, names",
        static=("STATIC_LOWER_MODULE_MAP", "quantized", ["Linear", *CONVS]),
        dynamic=(
            "DYNAMIC_LOWER_MODULE_MAP",
            "quantized.dynamic",
            ["Linear", "GRUCell", "LSTMCell", "RNNCell", "LSTM", "GRU"],
        ),
        weight_only=("WEIGHT_ONLY_LOWER_MODULE_MAP", "quantized", ["Embedding", "EmbeddingBag"]),
        rescaling=(
            "SPECIAL_PATTERN_LOWER_MODULE_MAP",
            "(intrinsic.)?quantized",
            [
                *TRANSPOSED,
                *(f"InstanceNorm{rank}d" for rank in RANKS),
                *(f"{kind}{rank}d" for kind in ("BatchNorm", "BNReLU") for rank in (2, 3)),
                *["ELU", "LeakyReLU", "Hardswish", "LayerNorm", "Dropout", "Softmax", "PReLU"],
            ],
        ),
        fused=(
            "STATIC_LOWER_FUSED_MODULE_MAP",
            "intrinsic.quantized",
            [
                *(f"Linear{last}" for last in ("ReLU", "LeakyReLU", "Tanh")),
                *(f"ConvReLU{rank}d" for rank in RANKS),
            ],
        ),
        residual=(
            "STATIC_LOWER_FUSED_MODULE_TWO_INPUTS_MAP",
            "intrinsic.quantized",
            ["ConvAdd2d", "ConvAddReLU2d"],
        ),
        fused_dynamic=("DYNAMIC_LOWER_FUSED_MODULE_MAP", "intrinsic.quantized.dynamic", ["LinearReLU"]),
    )
    def test_modules_are_lowered_to_their_namesakes(self, table, package, names):
        entries = getattr(lowering, table)
        assert {source.__name__ for source in entries} >= set(names)
        for source, target in entries.items():
            if issubclass(source, intrinsic._FusedModule) and isinstance(target, tuple):
                root, target = target
                assert root is getattr(reference, re.sub("Add|(Leaky)?ReLU|Tanh", "", source.__name__))
            assert target.__name__ == source.__name__
            assert re.match(rf"torch.ao.nn.{package}.modules", target.__module__), target

    def test_functions_are_lowered_to_their_namesakes(self):
        plain, transposed = ["linear", *map(str.lower, CONVS)], [f"conv_transpose{rank}d" for rank in RANKS]
        for name in (*plain, *transposed):
            kernels = getattr(quantized, name), getattr(quantized, f"{name}_relu") if name in plain else None
            assert lowering.STATIC_LOWER_FUNCTIONAL_MAP[getattr(F, name)] == kernels
            assert getattr(quantized, f"{name}_prepack") in lowering.WEIGHT_PREPACK_OPS
        assert quantized.linear_prepack_fp16 in lowering.WEIGHT_PREPACK_OPS
        for name in plain:
            kernel, _ = lowering.DYNAMIC_LOWER_FUNCTIONAL_MAP[getattr(F, name)][torch.quint8, torch.qint8]
            assert kernel is getattr(quantized, f"{name}_dynamic")
        for owner in (operator, torch):
            for name in ("add", "mul", "matmul"):
                assert lowering.QBIN_OP_MAPPING[getattr(owner, name)] is getattr(quantized, name)
            for name in ("add", "mul"):
                assert lowering.QBIN_RELU_OP_MAPPING[getattr(owner, name)] is getattr(
                    quantized, f"{name}_relu"
                )

    def test_arguments_are_dropped_if_the_kernel_lacks_them(self):
        for name in ("hardswish", "elu", "dropout", "instance_norm", "leaky_relu"):
            kernel = getattr(quantized, name)
            given = set(list(inspect.signature(getattr(F, name)).parameters)[1:])
            taken = {argument.name for argument in kernel.default._schema.arguments}
            assert set(lowering.QOP_TO_ARG_NAMES_TO_SKIP.get(kernel, ())) == given - taken, name

    def test_every_operator_that_the_native_backend_observes_can_be_lowered(self):
        """Those with weights, and the binary ones, have tables of their own."""
        left_in_float = {nn.GroupNorm, F.group_norm}
        for config in get_native_backend_config().configs:
            has_own_table = config.root_module or config._num_tensor_args_to_observation_type
            has_own_table = has_own_table or config.pattern in (
                *lowering.STATIC_LOWER_FUNCTIONAL_MAP,
                torch.matmul,
            )
            is_fused = isinstance(config.pattern, tuple) or "Conv" in str(config.pattern)
            if not (has_own_table or is_fused or config.pattern in left_in_float):
                found = lowering.is_special_pattern_node(*call_of(config.pattern))
                assert found == way_of_calling(config.pattern), config.pattern

    def test_operators_that_need_no_kernel_of_their_own_are_known(self):
        functions = members(F, [f"{kind}_pool{rank}d" for kind in ("max", "adaptive_avg") for rank in RANKS])
        functions += members(
            F, "relu elu leaky_relu silu mish hardswish hardtanh hardtanh_ hardsigmoid sigmoid"
        )
        functions += members(F, "instance_norm layer_norm dropout")
        functions += members(
            torch, "sigmoid tanh sum cat stack squeeze unsqueeze transpose repeat_interleave"
        )
        in_place_too = ["relu", "hardsigmoid", "sigmoid", "tanh", "detach", "squeeze", "unsqueeze"]
        methods = [*in_place_too, *(f"{name}_" for name in in_place_too)]
        methods += [
            "contiguous",
            "permute",
            "repeat",
            "repeat_interleave",
            "reshape",
            "resize_",
            "shape",
            "size",
            "transpose",
            "view",
        ]
        modules = members(nn, [*POOLS, "ReLU", "ReLU6", "Identity", "Hardsigmoid", "Sigmoid", "Tanh"])
        for each in (*functions, *methods, *modules):
            assert utils.check_node(*call_of(each)) == way_of_calling(each), each

    def test_every_default_fusion_takes_layers_of_its_own_rank(self):
        def fused(*names):
            layers = [getattr(nn, name)(*SIZES[re.sub(r"(Transpose)?\dd", "", name)]) for name in names]
            fuse = get_fuser_method(tuple(map(type, layers)))
            return type(fuse(False, *(layer.eval() for layer in layers))).__name__

        for rank, conv, transposed in zip(RANKS, CONVS, TRANSPOSED, strict=True):
            norm = f"BatchNorm{rank}d"
            assert (fused(conv, norm), fused(transposed, norm)) == (conv, transposed)
            assert fused(conv, "ReLU") == fused(conv, norm, "ReLU") == f"ConvReLU{rank}d"
            assert rank == 1 or fused(norm, "ReLU") == f"BNReLU{rank}d"
        assert (fused("Linear", "BatchNorm1d"), fused("Linear", "ReLU")) == ("Linear", "LinearReLU")

    def test_an_edge_is_observed_if_it_changes_to_a_quantized_dtype(self):
        stored = members(
            torch, "quint8 qint8 qint32 float16 uint8 int8 int16 int32 float8_e5m2 float8_e4m3fn"
        )
        for dtype in stored:
            assert _needs_obs_or_fq(torch.float32, False, dtype, False, False), dtype
            assert not _needs_obs_or_fq(dtype, False, dtype, False, False), dtype
            assert dtype is torch.float16 or _is_conversion_supported(PlaceholderObserver(dtype)), dtype
        for no_tensor in (int, float, torch.bool, None):
            assert not _needs_obs_or_fq(no_tensor, False, torch.quint8, False, False)
            with pytest.raises(AssertionError):
                _needs_obs_or_fq(no_tensor, False, torch.quint8, True, False)

    def test_default_custom_modules_lead_from_float_to_quantized(self):
        tables = get_default_custom_config_dict()
        for name in ("LSTM", "MultiheadAttention"):
            observed = tables["float_to_observed_custom_module_class"][getattr(nn, name)]
            assert observed is getattr(torch.ao.nn.quantizable, name)
            lowered = tables["observed_to_quantized_custom_module_class"][observed]
            assert lowered is getattr(torch.ao.nn.quantized, name)

    def test_bias_is_corrected_in_the_twins_of_the_layers_that_are_shadowed(self):
        for name in ("Linear", "Conv2d"):
            assert getattr(nn, name) in _correct_bias._supported_modules
            assert getattr(torch.ao.nn.quantized, name) in _correct_bias._supported_modules_quantized

    def test_no_norm_has_its_weight_quantized(self):
        assert set(members(F, "layer_norm group_norm instance_norm")) <= NON_QUANTIZABLE_WEIGHT_OPS
