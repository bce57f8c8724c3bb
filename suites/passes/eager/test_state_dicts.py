"""What the state dicts of converted and reference modules hold, and which older ones they take."""

import copy

import pytest
import torch
from torch import nn
from torch.ao import quantization as tq
from torch.ao.nn import quantized
from torch.ao.nn.quantized import dynamic, reference

from qtest import instantiate_backend_tests, instantiate_parametrized_tests, parametrize
from qtest.suites.passes import by_hand
from qtest.suites.passes.cases import cases
from qtest.suites.passes.eager.parts import as_integers, configured, observed
from qtest.suites.passes.inputs import rows

pytestmark = pytest.mark.flow("eager")

INDICES = torch.tensor([[1, 2], [5, 0]])


def converted(kind, layer, qconfig=tq.default_qconfig):
    return lambda: kind.from_float(observed(layer(), qconfig))


def dynamic_cell(name):
    return converted(getattr(dynamic, name), lambda: getattr(nn, name)(4, 6))


def reduces_range(network):
    """The only integer among the state of a packed cell is that switch."""
    (flag,) = {bool(*packed.param.__getstate__()[0][3]) for packed in network._all_weight_values}
    return flag


@instantiate_backend_tests(only_for="fbgemm")
class TestQuantizeEagerOps:
    @cases(
        "make, blank, sample",
        linear=(
            converted(quantized.Linear, lambda: nn.Linear(4, 6)),
            lambda: quantized.Linear(4, 6),
            lambda: as_integers(rows()),
        ),
        conv=(
            converted(quantized.Conv1d, lambda: nn.Conv1d(4, 6, 1)),
            lambda: quantized.Conv1d(4, 6, 1),
            lambda: as_integers(rows().T[None]),
        ),
        float16_into_int8=(
            converted(dynamic.Linear, lambda: nn.Linear(4, 6), tq.float16_dynamic_qconfig),
            lambda: dynamic.Linear(4, 6),
            rows,
        ),
        gru=(converted(dynamic.GRU, lambda: nn.GRU(4, 6)), lambda: dynamic.GRU(4, 6), lambda: rows()[None]),
        **{
            name.lower(): (dynamic_cell(name), lambda name=name: getattr(dynamic, name)(4, 6), rows)
            for name in ("RNNCell", "LSTMCell", "GRUCell")
        },
        embedding=(
            converted(quantized.Embedding, lambda: nn.Embedding(9, 4), tq.float_qparams_weight_only_qconfig),
            lambda: quantized.Embedding(9, 4),
            lambda: INDICES,
        ),
        functional=(converted(quantized.QFunctional, quantized.FloatFunctional), quantized.QFunctional, None),
        reference=(lambda: reference.Linear(4, 6), lambda: reference.Linear(4, 6), rows),
    )
    def test_state_dict_of_a_nested_module(self, make, blank, sample):
        """A user's own buffers travel too, and what an older release left of its observers is ignored."""
        source, target = nn.Sequential(make()), nn.Sequential(blank())
        for model, value in ((source, 1.0), (target, 0.0)):
            for module in model.modules():
                module.register_buffer("own", torch.tensor(value))
        state = source.state_dict()
        for name, module in source.named_modules():
            if type(module)._load_from_state_dict is not nn.Module._load_from_state_dict:
                state[f"{name}.observer.min_val"] = torch.tensor(0.0)
        target.load_state_dict(state)
        assert all(module.own == 1 for module in target.modules())
        if sample:
            x = sample()
            torch.testing.assert_close(target(x), source(x), rtol=0, atol=0)

    def test_state_dict_sets_the_width_of_a_table(self):
        source, target = quantized.EmbeddingBag(9, 4, dtype=torch.quint4x2), quantized.EmbeddingBag(9, 4)
        target.load_state_dict(source.state_dict())
        assert "dtype=torch.quint4x2" in repr(target)

    @cases("version", unversioned=None, first=1)
    def test_old_dynamic_linear_is_in_int8(self, version):
        source, target = (
            dynamic.Linear.from_float(configured(nn.Linear(4, 6))),
            dynamic.Linear(4, 6, dtype=torch.half),
        )
        state = source.state_dict()
        del state["_packed_params._packed_params"], state["_packed_params.dtype"]
        state.update(weight=source.weight(), bias=source.bias())
        state._metadata = {name: {"version": version} for name in state._metadata}
        target.load_state_dict(state)
        assert torch.equal(target.weight(), source.weight()) and target.version == version

    def test_second_format_of_dynamic_linear_names_its_dtype(self):
        source = dynamic.Linear.from_float(configured(nn.Linear(4, 6), tq.float16_dynamic_qconfig))
        state, target = source._packed_params.state_dict(), dynamic.Linear(4, 6)
        state["weight"], state["bias"] = state.pop("_packed_params")
        state._metadata[""]["version"] = 2
        target._packed_params.load_state_dict(state)
        assert torch.equal(target.weight(), source.weight())

    def test_copy_of_a_convolution_is_a_whole_module(self):
        source, x = converted(quantized.Conv1d, lambda: nn.Conv1d(4, 6, 1))(), as_integers(rows().T[None])
        twin = copy.deepcopy(source)
        assert twin.eval().state_dict().keys() == source.state_dict().keys()
        assert torch.equal(twin(x), source(x))

    @cases("version, reduces", unversioned=(None, False), first=(1, False), current=(2, True))
    def test_dynamic_network_from_an_old_state_dict_keeps_its_full_range(self, version, reduces):
        new, lowered = dynamic.GRU(4, 6), dynamic.GRU.from_float(configured(nn.GRU(4, 6)))
        assert reduces_range(new) and reduces_range(lowered)
        state = lowered.state_dict()
        assert new.version == state._metadata[""]["version"]
        state._metadata[""]["version"] = version
        new.load_state_dict(state)
        new.set_weight_bias(lowered.get_weight() | lowered.get_bias())
        assert reduces_range(new) is reduces


@instantiate_parametrized_tests
class TestQuantizeEager:
    @cases(
        "grid",
        per_tensor={"qscheme": torch.per_tensor_affine, "scale": 0.25, "zero_point": 3},
        per_channel={
            "qscheme": torch.per_channel_affine,
            "scale": torch.full([6], 0.25),
            "zero_point": torch.full([6], 3),
            "axis": 0,
        },
    )
    def test_reference_state_dict_carries_its_grid(self, grid):
        source, target = (
            reference.Linear(4, 6, weight_qparams=grid | {"dtype": torch.qint8}),
            reference.Linear(4, 6),
        )
        target.load_state_dict(source.state_dict())
        torch.testing.assert_close(target.get_weight(), by_hand.snap(source.weight, 0.25, 3, -128, 127))

    @parametrize("dtype", [None, torch.float16], name_fn=lambda dtype: "float16" if dtype else "new")
    def test_reference_module_without_a_grid_has_that_of_whole_numbers(self, dtype):
        module = reference.Linear(4, 6, weight_qparams=dtype and {"qscheme": None, "dtype": dtype})
        assert (module.weight_scale, module.weight_zero_point, module.weight_axis) == (1, 0, 0)
        target = reference.Linear(4, 6)
        target.load_state_dict(module.state_dict())
        assert target.get_quantized_weight().dtype == (dtype or torch.quint8)
