"""Qconfigs: what each named one asks for, how they compare, and the questions that passes ask of them."""

import pytest
import torch
import torch.ao.quantization as tq
from torch import nn
from torch.ao.quantization import qconfig as qconfigs
from torch.ao.quantization import quant_type, utils
from torch.ao.quantization.quant_type import QuantType

from qtest import instantiate_parametrized_tests, parametrize
from qtest.suites.passes.cases import cases
from qtest.suites.passes.configs.summary import summary

pytestmark = pytest.mark.flow("eager")

WEIGHT = "MinMax qint8 tensor_symmetric -128..127"
CHANNELS = "PerChannelMinMax qint8 channel_symmetric -128..127"
AVERAGE = "MovingAverageMinMax quint8 tensor_affine"
AVERAGE_WEIGHT, AVERAGE_CHANNELS = f"MovingAverage{WEIGHT}", f"MovingAverage{CHANNELS}"
SEVEN_BITS, DYNAMIC = "MinMax quint8 tensor_affine 0..127", "Placeholder quint8 tensor_affine 0..255 dynamic"
FLOAT, HALF = "Placeholder float32 tensor_affine", "Placeholder float16 tensor_affine"
ROWS = "PerChannelMinMax quint8 channel_affine_float_qparams 0..255"
ROWS_4BIT = "PerChannelMinMax quint4x2 channel_affine_float_qparams 0..15"
XNNPACK = "qint8 tensor_affine -128..127 eps=2^-12"
XNNPACK_WEIGHT = "MinMax qint8 tensor_symmetric -127..127 eps=2^-12"
XNNPACK_CHANNELS = "PerChannelMinMax qint8 channel_symmetric -127..127 eps=2^-12"

NAMED = {
    "default_qconfig": (SEVEN_BITS, WEIGHT),
    "default_debug_qconfig": ("Recording quint8", WEIGHT),
    "default_per_channel_qconfig": (SEVEN_BITS, CHANNELS),
    "default_dynamic_qconfig": (DYNAMIC, WEIGHT),
    "per_channel_dynamic_qconfig": (DYNAMIC, CHANNELS),
    "float16_dynamic_qconfig": (f"{HALF} dynamic", HALF),
    "float16_static_qconfig": (HALF, HALF),
    "float_qparams_weight_only_qconfig": (FLOAT, ROWS),
    "float_qparams_weight_only_qconfig_4bit": (FLOAT, ROWS_4BIT),
    "default_qat_qconfig": (f"fake {AVERAGE} 0..127", f"fake {AVERAGE_WEIGHT}"),
    "default_qat_qconfig_v2": (f"fused {AVERAGE} 0..255", f"fused {AVERAGE_WEIGHT}"),
    "default_dynamic_qat_qconfig": (f"fake {AVERAGE} 0..255 averaging=1 dynamic", f"fake {AVERAGE_WEIGHT}"),
    "default_weight_only_qconfig": ("Identity", f"fake {AVERAGE_WEIGHT}"),
    "default_activation_only_qconfig": (f"fake {AVERAGE} 0..127", "Identity"),
    "default_reuse_input_qconfig": ("ReuseInput quint8", "Noop float16"),
    "default_embedding_qat_qconfig": ("Noop float32", f"fake MovingAverage{ROWS} averaging=1"),
    "default_embedding_qat_qconfig_4bit": ("Noop float32", f"fake MovingAverage{ROWS_4BIT} averaging=1"),
    "default_quint8_weight_qconfig": (
        "Histogram quint8 tensor_affine 0..255",
        SEVEN_BITS.replace("127", "255"),
    ),
    "default_symmetric_qnnpack_qconfig": (f"Histogram {XNNPACK}", XNNPACK_WEIGHT),
    "default_per_channel_symmetric_qnnpack_qconfig": (f"Histogram {XNNPACK}", XNNPACK_CHANNELS),
    "default_symmetric_qnnpack_qat_qconfig": (
        f"fused MovingAverageMinMax {XNNPACK}",
        f"fused MovingAverage{XNNPACK_WEIGHT}",
    ),
    "default_per_channel_symmetric_qnnpack_qat_qconfig": (
        f"fused MovingAverageMinMax {XNNPACK}",
        f"fused MovingAverage{XNNPACK_CHANNELS}",
    ),
    "_default_fp32_placeholder_qconfig": (FLOAT, FLOAT),
    "_default_quint8_placeholder_qconfig": ("Placeholder quint8 tensor_affine", "None"),
}
INTEGER_8 = {torch.quint8, torch.qint8, torch.uint8, torch.int8}
WIDER = {torch.int16, torch.int32, torch.float16, torch.float8_e5m2, torch.float8_e4m3fn}
DTYPES = INTEGER_8 | WIDER | {torch.qint32, torch.quint4x2, torch.float32}


def of_dtypes(activation, weight, dynamic=False):
    placeholder = tq.PlaceholderObserver.with_args
    return tq.QConfig(placeholder(dtype=activation, is_dynamic=dynamic), placeholder(dtype=weight))


@instantiate_parametrized_tests
class TestUtils:
    @parametrize("name", list(NAMED), name_fn=lambda name: name.strip("_"))
    def test_named(self, name):
        assert tuple(map(summary, getattr(qconfigs, name))) == NAMED[name]

    def test_named_histogram_observers(self):
        assert summary(tq.default_histogram_observer) == "Histogram quint8 tensor_affine 0..127"
        assert summary(tq.default_histogram_fake_quant) == "fake Histogram quint8 tensor_affine 0..127"

    @cases(
        "engine, top, weight",
        for_x86=("x86", 127, CHANNELS),
        for_fbgemm=("fbgemm", 127, CHANNELS),
        for_qnnpack=("qnnpack", 255, WEIGHT),
        for_onednn=("onednn", 255, CHANNELS),
    )
    def test_default_qconfigs(self, engine, top, weight):
        static = tq.get_default_qconfig(engine)
        assert [*map(summary, static)] == [f"Histogram quint8 tensor_affine 0..{top}", weight]
        for kind, qconfig in [
            ("fake", tq.get_default_qat_qconfig(engine, 0)),
            ("fused", tq.get_default_qat_qconfig(engine)),
        ]:
            assert [*map(summary, qconfig)] == [f"{kind} {AVERAGE} 0..{top}", f"{kind} MovingAverage{weight}"]

    def test_onednn_qconfig_warns_only_without_vnni(self, monkeypatch, recwarn):
        monkeypatch.setattr(torch.cpu, "_is_vnni_supported", lambda: True)
        tq.get_default_qconfig("onednn")
        assert not recwarn
        monkeypatch.setattr(torch.cpu, "_is_vnni_supported", lambda: False)
        with pytest.warns(UserWarning, match="accuracy issues on CPU without Vector Neural Network"):
            tq.get_default_qconfig("onednn")

    @cases(
        "call, error, message",
        engine=(lambda: tq.get_default_qconfig("tpu"), AssertionError, "backend: tpu not supported"),
        qat_engine=(lambda: tq.get_default_qat_qconfig("tpu"), AssertionError, "backend: tpu not supported"),
        version=(lambda: tq.get_default_qconfig("x86", 1), AssertionError, "number: 1 .* must be 0$"),
        qat_version=(lambda: tq.get_default_qat_qconfig("x86", 2), AssertionError, "number: 2.* be 0 or 1"),
        activation_instance=(
            lambda: tq.QConfig(nn.Identity(), None),
            ValueError,
            "received observer instance",
        ),
        weight_instance=(lambda: tq.QConfig(None, nn.Identity()), ValueError, "received observer instance"),
        dynamic_instance=(lambda: tq.QConfigDynamic(weight=nn.Identity()), ValueError, "QConfigDynamic rec"),
        no_activation=(lambda: utils.activation_dtype(None), AssertionError, "determine activation dtype"),
        no_weight=(lambda: utils.weight_dtype(None), AssertionError, "determine weight dtype"),
        no_dtypes=(lambda: utils.get_qconfig_dtypes(None), AssertionError, "to extract dtypes"),
        no_quant_type=(lambda: utils.get_quant_type(None), AssertionError, "determine quant type"),
        float_weight=(
            lambda: utils.get_quant_type(of_dtypes(torch.float16, torch.float32)),
            Exception,
            r"Unrecognized dtype combination.*activation\(torch.float16\),weight\(torch.float32\)",
        ),
        half_weight=(
            lambda: utils.get_quant_type(of_dtypes(torch.int8, torch.half)),
            Exception,
            "Unrecognized",
        ),
        quant_type_name=(lambda: quant_type._quant_type_from_str("ptq"), ValueError, "QuantType name 'ptq'"),
    )
    def test_qconfig_refuses(self, call, error, message):
        with pytest.raises(error, match=message):
            call()

    def test_dynamic_qconfig_class_is_deprecated(self):
        with pytest.warns(FutureWarning, match="please use `QConfig` instead"):
            assert tq.QConfigDynamic(weight=tq.MinMaxObserver) == (nn.Identity, tq.MinMaxObserver)

    def test_qconfigs_are_equal_when_built_alike(self):
        def variants():
            fake, observer = tq.FakeQuantize.with_args, tq.MinMaxObserver.with_args
            makers = [
                tq.MinMaxObserver,
                observer(eps=1),
                observer(eps=2),
                tq.HistogramObserver.with_args(eps=1),
            ]
            makers += [fake(eps=1), fake(observer=observer(eps=1)), fake(observer=observer(eps=2))]
            makers += [fake(observer=observer(eps=1), quant_max=9)]
            return [
                None,
                *(tq.QConfig(one, None) for one in makers),
                *(tq.QConfig(None, one) for one in makers),
            ]

        for row, first in enumerate(variants()):
            equal = [column for column, second in enumerate(variants()) if tq.qconfig_equals(first, second)]
            assert equal == [row], first
        assert tq.qconfig_equals("custom", "custom") and not tq.qconfig_equals("custom", "other")

    def test_transposed_convolutions_refuse_per_channel_weights(self):
        for kind in (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d):
            for accepted in (None, tq.default_qconfig, tq.QConfig(tq.default_observer, None)):
                qconfigs._assert_valid_qconfig(accepted, kind(1, 1, 1))
            with pytest.raises(AssertionError, match="Per channel weight observer is not supported yet"):
                qconfigs._assert_valid_qconfig(tq.default_per_channel_qconfig, kind(1, 1, 1))

    def test_observers_are_made_on_the_device_that_the_module_has_by_then(self):
        module = nn.Linear(1, 1)
        qconfig = qconfigs._add_module_to_qconfig_obs_ctr(tq.default_per_channel_qconfig, module)
        assert tuple(map(summary, qconfig)) == (SEVEN_BITS, CHANNELS)
        module.to("meta")
        assert [make().min_val.device.type for make in qconfig] == ["meta", "meta"]
        deviceless = tq.QConfig(nn.Identity, tq.NoopObserver)
        assert qconfigs._add_module_to_qconfig_obs_ctr(deviceless, module) == deviceless
        assert qconfigs._add_module_to_qconfig_obs_ctr(tq.default_qconfig, None) is tq.default_qconfig
        with pytest.raises(AssertionError, match="module must be an instance of"):
            qconfigs._add_module_to_qconfig_obs_ctr(tq.default_qconfig, "conv").weight()

    def test_special_qconfigs_are_recognised(self):
        memoryless = tq.MovingAverageMinMaxObserver.with_args(averaging_constant=1)
        assert qconfigs._activation_is_memoryless(tq.QConfig(memoryless, None))
        named = {name: getattr(qconfigs, name) for name in NAMED}
        found = [name for name, qconfig in named.items() if qconfigs._activation_is_memoryless(qconfig)]
        assert found == ["default_dynamic_qat_qconfig"]
        named |= {"none": None, "other_weight": tq.QConfig(tq.ReuseInputObserver, tq.MinMaxObserver)}
        named |= {"other_activation": tq.QConfig(tq.MinMaxObserver, tq.NoopObserver)}
        found = [name for name, qconfig in named.items() if qconfigs._is_reuse_input_qconfig(qconfig)]
        assert found == ["default_reuse_input_qconfig"]

    @cases(
        "question, dtypes",
        static=(utils.activation_is_statically_quantized, INTEGER_8 | WIDER | {torch.qint32}),
        int8=(utils.activation_is_int8_quantized, INTEGER_8),
        int32=(utils.activation_is_int32_quantized, {torch.qint32, torch.int32}),
    )
    def test_activation_dtypes(self, question, dtypes):
        assert {dtype for dtype in DTYPES if question(of_dtypes(dtype, torch.float32))} == dtypes

    @cases(
        "question, dtypes",
        quantized=(utils.weight_is_quantized, INTEGER_8 | WIDER | {torch.quint4x2}),
        static=(utils.weight_is_statically_quantized, INTEGER_8),
    )
    def test_weight_dtypes(self, question, dtypes):
        assert {dtype for dtype in DTYPES if question(of_dtypes(torch.float32, dtype))} == dtypes

    @cases(
        "dtypes, kind, int8_dynamic",
        static=((torch.quint8, torch.qint8, False), QuantType.STATIC, False),
        dynamic=((torch.quint8, torch.qint8, True), QuantType.DYNAMIC, True),
        dynamic_plain=((torch.uint8, torch.int8, True), QuantType.DYNAMIC, True),
        dynamic_signed=((torch.qint8, torch.qint8, True), QuantType.DYNAMIC, False),
        dynamic_half=((torch.quint8, torch.float16, True), QuantType.DYNAMIC, False),
        static_half=((torch.float16, torch.float16, False), QuantType.STATIC, False),
        weight_only=((torch.float32, torch.quint4x2, False), QuantType.WEIGHT_ONLY, False),
    )
    def test_quant_type(self, dtypes, kind, int8_dynamic):
        qconfig = of_dtypes(*dtypes)
        assert (utils.get_qconfig_dtypes(qconfig), utils.get_quant_type(qconfig)) == (dtypes, kind)
        assert utils.op_is_int8_dynamically_quantized(qconfig) == int8_dynamic
        assert utils.activation_is_dynamically_quantized(qconfig) == (kind == QuantType.DYNAMIC)
        assert utils.activation_is_statically_quantized(qconfig) == (kind == QuantType.STATIC)

    def test_quant_types_keep_their_numbers_and_names(self):
        """The numbers are shared with the TorchScript passes, and the names with users' dictionaries."""
        for number, name in enumerate(["dynamic", "static", "qat", "weight_only"]):
            assert quant_type._quant_type_from_str(name) == QuantType[name.upper()] == number
            assert quant_type._get_quant_type_to_str(QuantType(number)) == name
