"""A twin keeps the settings of its float module when it is built, converted, copied or turned back.

No kernel runs here, so one engine that can pack and unpack every weight stands for all.
"""

import copy
import re

import pytest
import torch
from torch import nn
from torch.ao.nn import quantized
from torch.ao.quantization.utils import get_qparam_dict

from qtest import instantiate_backend_tests
from qtest.suites.passes.eager.twins import (
    SETTINGS,
    TWINS,
    build,
    each_twin,
    float_parts,
    float_source,
    qconfig_for,
    root_of,
)

pytestmark = pytest.mark.flow("eager")

ONLY_FOR_TRAINING = {"padding_idx", "max_norm", "norm_type", "scale_grad_by_freq", "sparse"}
NOT_KEPT = {
    r"^quantized_Embedding": ONLY_FOR_TRAINING,
    r"^quantized_(ELU|Hardswish)": {"inplace"},
    r"^quantiz(able|ed)_LSTM": {"mode"},
}
NOT_CONVERTED = {
    r"quantized_(BatchNorm|BNReLU)": {"momentum"},
    r"^quantized_InstanceNorm": {"momentum", "affine"},
}
"""Neither changes a result: the statistics no longer move, and the weights are there regardless."""
GRID = {"scale": 0.5, "zero_point": 3, "output_scale": 0.5, "output_zero_point": 3}


def assert_settings(name, twin, layer, *tables):
    __tracebackhide__ = True
    names = {*SETTINGS, "transposed", "padding_mode", "mode", "elementwise_affine"} & vars(layer).keys()
    for table in (NOT_KEPT, *tables):
        names = names.difference(*(lost for pattern, lost in table.items() if re.search(pattern, name)))
    assert {each: getattr(twin, each) for each in names} == {each: getattr(layer, each) for each in names}


def shapes(tensors):
    return {name: tensor.shape for name, tensor in tensors.items() if tensor is not None}


def packed_tensors(twin):
    if hasattr(twin, "get_weight"):
        return twin.get_weight() | twin.get_bias()
    return {"weight": twin.weight(), "bias": twin.bias() if hasattr(twin, "bias") else None}


def new_twin(name, **more):
    norm = (
        {"weight": nn.Parameter(torch.ones(6)), "bias": nn.Parameter(torch.zeros(6))}
        if "Norm" in name
        else {}
    )
    return build(TWINS[name], qconfig=qconfig_for(name), **GRID, **norm | more)


def as_reference(name, source):
    """What FX hands to `from_reference`: the root is a reference module if it has one."""
    layer = root_of(source)
    kind = getattr(quantized.reference, type(layer).__name__, None)
    if kind is None:
        return source
    grids = {}
    for key, weight in layer.named_parameters():
        if key.startswith("weight"):
            observer = qconfig_for(name).weight()
            observer(weight)
            grids[key] = get_qparam_dict(observer)
    reference = kind.from_float(layer, grids.get("weight") or grids | {"is_decomposed": False})
    if layer is source:
        return reference
    source[0] = reference
    return source


@instantiate_backend_tests(only_for="fbgemm")
class TestQuantizeEagerOps:
    @each_twin("")
    def test_new_twin_keeps_its_arguments(self, name):
        twin, (layer, *norms) = new_twin(name), map(build, float_parts(TWINS[name].__name__))
        assert_settings(name, twin, layer)
        for norm in norms:
            assert_settings(name, twin.bn, norm)
        if "qat" in name:
            assert twin.qconfig is qconfig_for(name)

    @each_twin("^(fused_)?(quantized|dynamic)_(Conv|Linear|Embedding)|^dynamic_(LSTM|GRU|RNN)")
    def test_new_packed_twin_has_the_tensors_of_the_float_module(self, name):
        for bias in (True, False) if re.search("Conv|Linear|Cell", name) else (True,):
            layer = build(float_parts(TWINS[name].__name__)[0], bias=bias)
            stored = packed_tensors(new_twin(name, bias=bias))
            assert shapes(stored) == shapes(dict(layer.named_parameters()))
            assert stored.get("bias") is None or not stored["bias"].any()
        if "Embedding" not in name:
            grids = {
                (round(x.q_scale(), 6), x.q_zero_point()) for key, x in stored.items() if "weight" in key
            }
            assert grids == {(0.1 if name.endswith(("LSTM", "GRU")) else 1, 0)}

    @each_twin("^(fused_|dynamic_)?qat_|^reference_")
    def test_new_float_twin_has_the_parameters_of_the_float_module(self, name):
        for bias in (True, False):
            layer, twin = build(float_parts(TWINS[name].__name__)[0], bias=bias), new_twin(name, bias=bias)
            assert shapes(dict(twin.named_parameters(recurse=False))) == shapes(
                dict(layer.named_parameters())
            )

    @each_twin("^(fused_|dynamic_)?qat_")
    def test_training_twin_shares_its_parameters_and_turns_back(self, name):
        for bias, training in ((True, False), (False, True)):
            source = float_source(name, bias=bias)
            twin = TWINS[name].from_float(source)
            assert_settings(name, twin, root_of(source))
            assert [x.data_ptr() for x in twin.parameters()] == [x.data_ptr() for x in source.parameters()]
            restored = twin.train(training).to_float()
            assert_settings(name, root_of(restored), root_of(source))
            if not re.search(r"^qat_Conv|^fused_qat_Linear", name):  # These come back in training mode.
                assert restored.training is training

    @each_twin("quantized_|dynamic_", but="qat|quantized_(LSTM|Multihead|MaxPool)")
    def test_converted_twin_keeps_the_settings(self, name):
        kind = TWINS[name]
        for bias in (True, False) if re.search("Conv|Linear", name) else (True,):
            source = float_source(name, bias=bias)
            layer, twins = root_of(source), [kind.from_float(source)]
            if hasattr(kind, "from_reference") and "dynamic_Conv" not in name:
                grid = () if re.search("dynamic|Embedding", name) else (torch.tensor(0.02), torch.tensor(50))
                twins.append(kind.from_reference(as_reference(name, source), *grid))
            for twin in (*twins, copy.deepcopy(twins[0].eval())):
                assert_settings(name, twin, layer, NOT_CONVERTED)
                if re.search("Conv|Linear", name):
                    torch.testing.assert_close(twin.bias(), layer.bias)
            assert not twin.training

    @each_twin("^reference_")
    def test_reference_twin_keeps_the_settings(self, name):
        for bias in (True, False):
            source = float_source(name, bias=bias)
            twin = as_reference(name, source)
            assert_settings(name, twin, source)
            torch.testing.assert_close(dict(twin.named_parameters()), dict(source.named_parameters()))
