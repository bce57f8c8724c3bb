"""What becomes of each kind of observer in a reference model, on a backend that takes any dtype."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.ao import quantization as tq
from torch.ao.quantization.fx.convert import convert
from torch.ao.quantization.fx.fuse import fuse
from torch.ao.quantization.fx.prepare import prepare
from torch.ao.quantization.quantize_fx import (
    _convert_to_reference_decomposed_fx,
    convert_to_reference_fx,
    prepare_fx,
    prepare_qat_fx,
)

from qtest import instantiate_parametrized_tests, parametrize
from qtest.graph.assertions import assert_outline
from qtest.graph.cases import Net
from qtest.suites.passes import by_hand
from qtest.suites.passes.cases import cases
from qtest.suites.passes.fx.parts import PLAIN, backend_of, everywhere, observed, traced
from qtest.suites.passes.inputs import rows

pytestmark = pytest.mark.flow("fx")

QUANTIZED = [torch.quint8, torch.qint8, torch.qint32]
PLAIN_DTYPES = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.float8_e5m2, torch.float8_e4m3fn]
each_convert = cases(
    "to_reference", quantized=convert_to_reference_fx, decomposed=_convert_to_reference_decomposed_fx
)


def dtype_name(dtype):
    return str(dtype).removeprefix("torch.")


def cloning(observer):
    """A model of one operator that changes nothing, prepared with this observer."""
    mapping, model = everywhere(PLAIN._replace(activation=observer)), Net(lambda m, x: torch.clone(x))
    return prepare_fx(model, mapping, (), backend_config=backend_of(torch.clone))


def quarters(dtype):
    return tq.FixedQParamsObserver.with_args(scale=0.25, zero_point=1, dtype=dtype, quant_min=0, quant_max=7)


def stored(model):
    return [name for name in model.state_dict() if "scale" in name]


@instantiate_parametrized_tests
class TestQuantizeFx:
    @parametrize("dtype", [*QUANTIZED, *PLAIN_DTYPES, torch.uint16], name_fn=dtype_name)
    def test_decomposed_reference_of_each_dtype(self, dtype):
        """Only convert knows uint16, so that observer is put in by hand."""
        prepared = cloning(quarters(torch.int16 if dtype is torch.uint16 else dtype))
        assert_outline(prepared, "obs0 clone obs1")
        prepared.activation_post_process_0, prepared.activation_post_process_1 = (
            quarters(dtype)(),
            quarters(dtype)(),
        )
        reference = _convert_to_reference_decomposed_fx(prepared, backend_config=backend_of(torch.clone))
        assert reference(torch.tensor([-9, 0.3, 0.4, 9])).tolist() == [-0.25, 0.25, 0.5, 1.5]

    @parametrize("dtype", QUANTIZED, name_fn=dtype_name)
    def test_reference_of_each_dtype(self, dtype):
        reference = convert_to_reference_fx(cloning(quarters(dtype)), backend_config=backend_of(torch.clone))
        assert [node.args[-1] for node in reference.graph.nodes if node.name.startswith("quantize")] == [
            dtype
        ] * 2
        assert reference(torch.tensor([0.3, 0.4])).tolist() == [0.25, 0.5]

    @each_convert
    def test_observer_of_floats_is_dropped(self, to_reference):
        prepared = cloning(tq.MinMaxObserver)
        prepared.activation_post_process_0 = prepared.activation_post_process_1 = tq.PlaceholderObserver()
        assert_outline(to_reference(prepared, backend_config=backend_of(torch.clone)), "clone")

    @each_convert
    def test_observer_that_does_not_say_is_static(self, to_reference):
        prepared = cloning(quarters(torch.quint8))
        del prepared.activation_post_process_0.is_dynamic
        prepared.activation_post_process_1 = tq.PlaceholderObserver()
        del prepared.activation_post_process_1.is_dynamic
        reference = to_reference(prepared, backend_config=backend_of(torch.clone))
        assert reference(torch.tensor([0.3, 0.4])).tolist() == [0.25, 0.5]

    @cases(
        "qscheme, step", affine=(torch.per_tensor_affine, 0.5), symmetric=(torch.per_tensor_symmetric, 1.0)
    )
    def test_decomposed_dynamic_reference_follows_the_scheme(self, qscheme, step):
        options = {"dtype": torch.int8, "quant_min": -4, "quant_max": 4, "is_dynamic": True}
        prepared = cloning(tq.PlaceholderObserver.with_args(qscheme=qscheme, **options))
        x = torch.tensor([0.0, 0.6, 4.0])
        reference = _convert_to_reference_decomposed_fx(prepared, backend_config=backend_of(torch.clone))
        assert reference(x).tolist() == [0, step, 4]

    @parametrize("dtype", [torch.float32, torch.bfloat16], name_fn=dtype_name)
    def test_decomposed_reference_gives_back_the_dtype_that_export_noted(self, dtype):
        prepared = cloning(quarters(torch.quint8))
        for node in prepared.graph.nodes:
            node.meta |= {"val": torch.ones(1, dtype=dtype), "custom": {"note": 1}}
        reference = _convert_to_reference_decomposed_fx(prepared, backend_config=backend_of(torch.clone))
        assert reference(torch.ones(1, dtype=dtype)).dtype == dtype

    def test_grids_are_stored_under_the_module_that_they_belong_to(self):
        """Saved models load by these names. An input's grid goes by its user, preferably a linear one."""
        pool, block = nn.MaxPool1d(1), Net(lambda m, x: F.linear(x, m.w), w=torch.randn(6, 4))
        model = Net(lambda m, x: (m.block(x), m.pool(x)), pool=pool, block=block)
        reference = convert_to_reference_fx(observed(model, rows()))
        assert stored(reference) == ["block_input_scale_0", "block_scale_0", "block_scale_1", "pool_scale_0"]

    def test_weights_need_no_calibration(self):
        model = Net(lambda m, x: F.linear(x, m.w), w=torch.randn(6, 4))
        reference = convert_to_reference_fx(prepare_fx(model, everywhere(tq.default_dynamic_qconfig), ()))
        assert float(reference._scale_0) == pytest.approx(float(model.w.detach().abs().max()) / 127.5)

    @cases("layer", cell=nn.GRUCell, network=nn.GRU)
    def test_each_recurrent_weight_has_its_own_grid(self, layer):
        model = nn.Sequential(layer(4, 6))
        weights = [weight.detach() for name, weight in model.named_parameters() if "weight" in name]
        reference = convert_to_reference_fx(prepare_fx(model, everywhere(tq.default_dynamic_qconfig), ()))
        scales = [reference.get_buffer(name) for name in stored(reference)]
        torch.testing.assert_close(scales, [weight.abs().max().reshape(1) / 127.5 for weight in weights])

    @cases(
        "to_reference, factor",
        observed_again=(convert_to_reference_fx, 2),
        kept=(_convert_to_reference_decomposed_fx, 1),
    )
    def test_trained_weight_scale(self, to_reference, factor):
        qconfig = tq.default_qat_qconfig._replace(
            weight=tq.default_weight_fake_quant.with_args(averaging_constant=1)
        )
        prepared = prepare_qat_fx(nn.Sequential(nn.Linear(4, 6)), everywhere(qconfig), ())
        prepared(rows())
        layer = prepared.get_submodule("0")
        trained = layer.weight_fake_quant.scale.clone()
        layer.weight.data *= 2
        torch.testing.assert_close(to_reference(prepared).get_submodule("0").weight_scale, factor * trained)

    def test_decomposed_reference_keeps_its_qconfigs_and_float_weights(self):
        model = nn.Sequential(nn.ReLU(), nn.Linear(4, 6))
        reference = _convert_to_reference_decomposed_fx(observed(model, rows()))
        assert reference.get_submodule("0").qconfig is not None
        torch.testing.assert_close(
            reference.get_submodule("1").get_weight(), by_hand.snap_weight(model[1].weight)
        )

    def test_passes_can_be_called_without_their_wrappers(self):
        def stages(*config):
            model = traced(lambda m, x: m.relu(m.linear(x)), linear=nn.Linear(4, 6), relu=nn.ReLU()).eval()
            prepared = prepare(fuse(model, False, *config), everywhere(), False, model.scopes, (), *config)
            assert_outline(prepared, "obs0 LinearReLU obs1")
            assert_outline(convert(prepared, True, *config), "q dq LinearReLU q dq")

        stages()
        with pytest.warns(FutureWarning) as caught:
            stages({})
        for name in ("fuse", "prepare", "convert"):
            assert f"Passing a {name}_custom_config_dict" in str([str(each.message) for each in caught])
