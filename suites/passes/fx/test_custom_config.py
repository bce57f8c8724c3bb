"""The records that carry a user's exceptions into FX, and their older form as dictionaries."""

import pytest
from torch import nn
from torch.ao import quantization as tq
from torch.ao.quantization.backend_config import BackendConfig
from torch.ao.quantization.fx import pattern_utils
from torch.ao.quantization.fx.custom_config import ConvertCustomConfig, FuseCustomConfig, PrepareCustomConfig

from qtest import instantiate_parametrized_tests
from qtest.suites.passes.cases import cases
from qtest.suites.passes.fx.parts import PLAIN, everywhere

pytestmark = pytest.mark.flow("fx")

each_standalone_key = cases(
    "key, attribute, target",
    name=("standalone_module_name", "standalone_module_names", "block"),
    kind=("standalone_module_class", "standalone_module_classes", nn.GELU),
)


@instantiate_parametrized_tests
class TestQuantizeFx:
    @cases(
        "kind, key, attribute",
        names=(PrepareCustomConfig, "non_traceable_module_name", "non_traceable_module_names"),
        classes=(PrepareCustomConfig, "non_traceable_module_class", "non_traceable_module_classes"),
        inputs=(PrepareCustomConfig, "input_quantized_idxs", "input_quantized_indexes"),
        outputs=(PrepareCustomConfig, "output_quantized_idxs", "output_quantized_indexes"),
        prepare_attributes=(PrepareCustomConfig, "preserved_attributes", "preserved_attributes"),
        convert_attributes=(ConvertCustomConfig, "preserved_attributes", "preserved_attributes"),
        fuse_attributes=(FuseCustomConfig, "preserved_attributes", "preserved_attributes"),
    )
    def test_custom_config_list(self, kind, key, attribute):
        config = kind.from_dict({key: ["entry"]})
        assert repr(config) == f"{kind.__name__}({{'{attribute}': ['entry']}})"
        assert (
            config.to_dict() == getattr(kind(), f"set_{attribute}")(["entry"]).to_dict() == {key: ["entry"]}
        )
        assert (kind().to_dict(), repr(kind())) == ({}, f"{kind.__name__}({{}})")

    def test_custom_config_module_classes(self):
        pairs = {nn.GELU: nn.ELU, nn.SiLU: nn.Mish}
        to_observed = {"float_to_observed_custom_module_class": {"static": pairs}}
        to_quantized = {
            "observed_to_quantized_custom_module_class": {"static": pairs, "dynamic": {nn.ELU: nn.GELU}}
        }
        assert PrepareCustomConfig.from_dict(to_observed).float_to_observed_mapping == {
            tq.QuantType.STATIC: pairs
        }
        assert PrepareCustomConfig.from_dict(to_observed).to_dict() == to_observed
        assert ConvertCustomConfig.from_dict(to_quantized).to_dict() == to_quantized
        with pytest.raises(ValueError, match="only supported for static"):
            PrepareCustomConfig().set_float_to_observed_mapping(nn.GELU, nn.ELU, tq.QuantType.DYNAMIC)

    @each_standalone_key
    def test_custom_config_standalone_entry(self, key, attribute, target):
        inner = {"input_quantized_idxs": [0]}
        entries = [(target, {"": PLAIN}, (1, 2), inner, {"name": "mine"}), ("other", None, (), None, None)]
        config = PrepareCustomConfig.from_dict({key: entries})
        entry = getattr(config, attribute)[target]
        assert (entry.qconfig_mapping.global_qconfig, entry.backend_config.name) == (PLAIN, "mine")
        written = (target, everywhere().to_dict(), (1, 2), inner, entry.backend_config)
        assert config.to_dict() == {key: [written, entries[1]]}

    @each_standalone_key
    @cases(
        "position, wanted",
        mapping=(1, tq.QConfigMapping),
        config=(3, PrepareCustomConfig),
        backend=(4, BackendConfig),
    )
    def test_custom_config_standalone_entry_is_checked(self, key, attribute, target, position, wanted):
        entry = [target, None, (), None, None]
        entry[position] = given = wanted()
        assert (
            given in vars(getattr(PrepareCustomConfig.from_dict({key: [entry]}), attribute)[target]).values()
        )
        entry[position] = "text"
        with pytest.raises(ValueError, match=f'Expected {wanted.__name__} in .*"{key}".*str'):
            PrepareCustomConfig.from_dict({key: [entry]})

    def test_registered_patterns(self, monkeypatch):
        for table in (
            "FUSION_PATTERNS",
            "QUANTIZATION_PATTERNS",
            "OUTPUT_FAKE_QUANTIZE_MAP",
            "OUTPUT_OBSERVER_MAP",
        ):
            monkeypatch.setattr(pattern_utils, f"_DEFAULT_{table}", {})
        observer = tq.FixedQParamsObserver.with_args(scale=0.5, zero_point=3)
        assert pattern_utils._register_fusion_pattern("fused")(int) is int
        assert pattern_utils._register_quant_pattern("free")(str) is str
        pattern_utils._register_quant_pattern("fixed", observer)(float)
        assert pattern_utils.get_default_fusion_patterns() == {"fused": int}
        assert pattern_utils.get_default_quant_patterns() == {"free": str, "fixed": float}
        assert pattern_utils.get_default_output_activation_post_process_map(False) == {"fixed": observer}
        fake_quantize = pattern_utils.get_default_output_activation_post_process_map(True)["fixed"]()
        assert isinstance(fake_quantize, tq.FixedQParamsFakeQuantize) and fake_quantize.zero_point == 3
