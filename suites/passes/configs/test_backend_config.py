"""The classes in which a backend describes itself, and their dictionary forms."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.ao.quantization.backend_config import (
    BackendConfig,
    BackendPatternConfig,
    DTypeConfig,
    DTypeWithConstraints,
    ObservationType,
    utils,
)

from qtest import instantiate_parametrized_tests, parametrize
from qtest.suites.passes.cases import cases

pytestmark = pytest.mark.flow("fx")

SHARED = ObservationType.OUTPUT_SHARE_OBSERVER_WITH_INPUT
NARROW = DTypeWithConstraints(torch.qint8, -127, 127, 2**-12)
DTYPES = DTypeConfig(torch.quint8, torch.float16, NARROW, torch.float32, is_dynamic=False)
DTYPES_AS_DICT = {
    "input_dtype": DTypeWithConstraints(torch.quint8),
    "output_dtype": DTypeWithConstraints(torch.float16),
    "weight_dtype": NARROW,
    "bias_dtype": torch.float32,
    "is_dynamic": False,
}
BARE = {"observation_type": ObservationType.OUTPUT_USE_DIFFERENT_OBSERVER_AS_INPUT, "dtype_configs": []}
SETTINGS = {
    "pattern": ("set_pattern", (nn.Linear, nn.ReLU)),
    "pattern_complex_format": ("_set_pattern_complex_format", (nn.ReLU, nn.Linear)),
    "observation_type": ("set_observation_type", SHARED),
    "root_module": ("set_root_module", nn.Linear),
    "qat_module": ("set_qat_module", nn.Linear),
    "reference_quantized_module_for_root": ("set_reference_quantized_module", nn.Linear),
    "fused_module": ("set_fused_module", nn.Linear),
    "fuser_method": ("set_fuser_method", max),
    "root_node_getter": ("_set_root_node_getter", max),
    "extra_inputs_getter": ("_set_extra_inputs_getter", max),
    "num_tensor_args_to_observation_type": ("_set_num_tensor_args_to_observation_type", {1: SHARED}),
    "input_type_to_index": ("_set_input_type_to_index", {"weight": 1}),
}


def fusing(pattern):
    return BackendPatternConfig(pattern).set_fuser_method(lambda *arguments: arguments)


@instantiate_parametrized_tests
class TestBackendConfig:
    def test_dtype_config_round_trip(self):
        assert DTYPES.to_dict() == DTYPES_AS_DICT
        assert DTypeConfig.from_dict(DTYPES_AS_DICT) == DTYPES
        assert (DTYPES.input_dtype, DTYPES.output_dtype, DTYPES.weight_dtype) == (
            torch.quint8,
            torch.half,
            torch.qint8,
        )
        assert DTypeConfig.from_dict({}).to_dict() == {}

    @parametrize("key", ["input_dtype", "output_dtype", "weight_dtype"], name_fn=str)
    def test_dtype_config_takes_dtypes_but_not_their_names(self, key):
        assert DTypeConfig.from_dict({key: torch.qint8}).to_dict() == {key: DTypeWithConstraints(torch.qint8)}
        with pytest.raises(ValueError, match=f"Expected {key} to be a torch.dtype or DTypeWithConstraints"):
            DTypeConfig.from_dict({key: "qint8"})

    @parametrize("key", list(SETTINGS), name_fn=str)
    def test_pattern_config_round_trip(self, key):
        setter, value = SETTINGS[key]
        config = getattr(BackendPatternConfig(), setter)(value)
        assert config.to_dict() == BARE | {key: value}
        assert vars(BackendPatternConfig.from_dict({key: value})) == vars(config)

    def test_dtype_configs_are_added_or_replaced(self):
        config = BackendPatternConfig.from_dict({"dtype_configs": [DTYPES, DTYPES_AS_DICT]})
        assert config.add_dtype_config(DTypeConfig()).dtype_configs == [DTYPES, DTYPES, DTypeConfig()]
        assert config.set_dtype_configs([DTYPES]).to_dict()["dtype_configs"] == [DTYPES_AS_DICT]

    def test_backend_keeps_one_config_for_each_pattern(self):
        first, second = BackendPatternConfig((nn.Linear, nn.ReLU)), BackendPatternConfig("relu")
        same_as_first = BackendPatternConfig()._set_pattern_complex_format((nn.ReLU, nn.Linear))
        backend = BackendConfig("old").set_name("mine").set_backend_pattern_configs([first, second])
        assert backend.set_backend_pattern_config(same_as_first).configs == [same_as_first, second]
        as_dict = {"name": "mine", "configs": [same_as_first.to_dict(), BARE | {"pattern": "relu"}]}
        assert backend.to_dict() == BackendConfig.from_dict(as_dict).to_dict() == as_dict
        assert vars(BackendConfig.from_dict({"configs": [second]})) == vars(
            BackendConfig().set_backend_pattern_config(second)
        )

    def test_printing_leaves_out_what_is_unset(self):
        config = BackendPatternConfig("relu")._set_input_type_to_index({"bias": 2})
        fields = {
            "pattern": "relu",
            "observation_type": BARE["observation_type"],
            "_input_type_to_index": {"bias": 2},
        }
        assert repr(config) == f"BackendPatternConfig({fields})"
        assert repr(BackendConfig("mine").set_backend_pattern_config(config)).startswith(
            "BackendConfig({'name': 'mine'"
        )

    def test_queries_return_only_what_was_set(self):
        full = BackendPatternConfig("full").set_root_module(nn.Linear).set_reference_quantized_module(nn.ELU)
        full.set_qat_module(nn.GELU).set_fused_module(nn.SiLU).add_dtype_config(DTYPES)
        full._set_root_node_getter(min)._set_extra_inputs_getter(max)._set_input_type_to_index({"bias": 2})
        backend = BackendConfig().set_backend_pattern_configs(
            [full, BackendPatternConfig("bare").set_root_module(nn.GRU)]
        )
        assert utils.get_pattern_to_dtype_configs(backend) == {"full": [DTYPES], "bare": []}
        assert utils.get_pattern_to_input_type_to_index(backend) == {"full": {"bias": 2}, "bare": {}}
        assert utils.get_qat_module_classes(backend) == (nn.GELU,)
        assert utils.get_fused_module_classes(backend) == (nn.SiLU,)
        assert utils.get_root_module_to_quantized_reference_module(backend) == {nn.Linear: nn.ELU}
        assert utils.get_module_to_qat_module(backend) == {"full": nn.GELU}
        assert utils.get_fusion_pattern_to_root_node_getter(backend) == {"full": min}
        assert utils.get_fusion_pattern_to_extra_inputs_getter(backend) == {"full": max}
        assert utils.get_fuser_method_mapping(backend) == {}

    def test_fusers_get_their_arguments_in_the_order_of_their_pattern(self):
        configs = [
            fusing(("a", "b")),
            fusing(("a", "b", "c")),
            fusing(None)._set_pattern_complex_format(("y", "x")),
        ]
        fusers = utils.get_fuser_method_mapping(BackendConfig().set_backend_pattern_configs(configs))
        assert {pattern: fuser(True, *pattern) for pattern, fuser in fusers.items()} == {
            ("b", "a"): (True, "a", "b"),
            ("c", ("b", "a")): (True, "a", "b", "c"),
            ("y", "x"): (True, "y", "x"),
        }

    def test_documentation_names_dispatched_pools(self):
        names = [f"{kind}max_pool{rank}d" for kind in ("", "adaptive_", "fractional_") for rank in (1, 2, 3)]
        for name in set(names) - {"fractional_max_pool1d"}:
            readable = utils.pattern_to_human_readable((nn.ReLU, ("view", getattr(F, name))))
            assert readable == (nn.ReLU, ("view", f"torch.nn.functional.{name}"))

    def test_documentation_entry(self):
        entry = {"root_module": "r", "num_tensor_args_to_observation_type": {1: "s"}}
        entry |= {"dtype_configs": [{"input_dtype": "q"}], "pattern": F.max_pool1d}
        assert " ".join(utils.entry_to_pretty_str(entry).split()) == (
            "{ 'pattern': torch.nn.functional.max_pool1d, 'dtype_configs': [ { 'input_dtype': q, }, ], "
            "'num_tensor_args_to_observation_type': { 1: s, }, 'root_module': r, }"
        )
        assert utils.entry_to_pretty_str({}) == "{\n}"

    @cases(
        "call, message",
        complex_after_simple=(
            lambda: BackendPatternConfig("a")._set_pattern_complex_format("b"),
            "Only one of",
        ),
        simple_after_complex=(
            lambda: BackendPatternConfig()._set_pattern_complex_format("b").set_pattern("a"),
            "Only one of",
        ),
        no_pattern=(lambda: BackendConfig.from_dict({"configs": [{}]}), "Either 'pattern' or"),
        long_pattern=(
            lambda: BackendConfig().set_backend_pattern_config(fusing((1, 2, 3, 4))),
            "2 or 3 elements",
        ),
        config_type=(lambda: BackendConfig.from_dict({"configs": ["relu"]}), "to be a dictionary"),
        dtype_config_type=(
            lambda: BackendPatternConfig.from_dict({"dtype_configs": [8]}),
            "a list of DTypeConfigs",
        ),
        fusing_one=(
            lambda: utils._get_fuser_method_in_reversed_nested_tuple_format(fusing("a")),
            "to be a tuple",
        ),
        fusing_four=(
            lambda: utils._get_fuser_method_in_reversed_nested_tuple_format(fusing((1, 2, 3, 4))),
            "2 or 3",
        ),
    )
    def test_refuses(self, call, message):
        with pytest.raises(ValueError, match=message):
            call()

    def test_refuses_what_it_cannot_name_or_fuse(self):
        with pytest.raises(AssertionError, match="does not have a human readable representation"):
            utils.pattern_to_human_readable(torch.unique)
        with pytest.raises(AssertionError, match="fuser_method must be provided"):
            utils._get_fuser_method_in_reversed_nested_tuple_format(BackendPatternConfig(("a", "b")))
