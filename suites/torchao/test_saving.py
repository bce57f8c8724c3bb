"""Configs as JSON, and checkpoints: through files, with safetensors, and across instruction sets."""

import json
import os
import subprocess
import sys

import pytest
import torch
from torch import nn

from qtest import instantiate_parametrized_tests, parametrize
from qtest.catalog.defects.torchao import workflows as defects
from qtest.defects import known
from qtest.graph.diagnosis import sqnr
from qtest.suites.passes.cases import cases
from qtest.suites.torchao.models import nested, quantized, subclasses

TOKENS = torch.arange(8)
STORED = {
    "int8": lambda ao: ao.Int8WeightOnlyConfig(granularity=ao.PerGroup(8)),
    "int8_dynamic": lambda ao: ao.Int8DynamicActivationInt8WeightConfig(
        ao.MappingType.ASYMMETRIC, reduce_range=True
    ),
    "int8_static": lambda ao: ao.Int8StaticActivationInt8WeightConfig(
        torch.tensor([[0.03]]), None, ao.PerTensor()
    ),
    "intx": lambda ao: ao.IntxWeightOnlyConfig(torch.int3, ao.PerGroup(16), ao.MappingType.ASYMMETRIC),
    "intx_dynamic": lambda ao: ao.Int8DynamicActivationIntxWeightConfig(torch.int4),
    "float8": lambda ao: ao.Float8WeightOnlyConfig(torch.float8_e5m2),
}
LOAD_ELSEWHERE = """
import sys, torch, torchao.prototype.quantization.int4
layers, x = torch.load(sys.argv[1])
torch.save({name: torch.nn.functional.linear(x, weight) for name, weight in layers.items()}, sys.argv[1])
"""


@pytest.fixture
def safetensors():
    from torchao.prototype.safetensors import safetensors_support

    return safetensors_support


@instantiate_parametrized_tests
class TestTorchaoConfigsAsJSON:
    @cases(
        "make",
        **STORED,
        int4=lambda ao: ao.Int4WeightOnlyConfig(
            64, int4_packing_format=ao.quant_api.Int4PackingFormat.PRESHUFFLED
        ),
        float8_dynamic=lambda ao: ao.Float8DynamicActivationFloat8WeightConfig(
            granularity=ao.PerRow(), activation_value_ub=3.0
        ),
        float8_blocks=lambda ao: ao.Float8DynamicActivationFloat8WeightConfig(
            granularity=[ao.PerBlock([1, 128]), ao.PerBlock([128, 128])]
        ),
        float8_int4=lambda ao: ao.Float8DynamicActivationInt4WeightConfig("plain"),
        by_name=lambda ao: ao.FqnToConfig({"re:a.*": ao.IntxWeightOnlyConfig(torch.int2), "b": None}),
    )
    def test_round_trip(self, ao, make):
        from torchao.core.config import config_from_dict, config_to_dict

        config = make(ao)
        with known(defects.config_json_refuses_static_scale, when=hasattr(config, "act_quant_scale")):
            assert config_from_dict(json.loads(json.dumps(config_to_dict(config)))) == config

    def test_stored_form_and_defaults(self, ao):
        from torchao.core.config import config_to_dict

        per_row = {"_type": "PerRow", "_version": 1, "_data": {"dim": -1}}
        data = {"group_size": None, "granularity": per_row, "set_inductor_config": True}
        assert config_to_dict(ao.Int8WeightOnlyConfig()) == {
            "_type": "Int8WeightOnlyConfig",
            "_version": 2,
            "_data": data,
        }

    def test_documented_defaults(self, ao):
        """Of the configs whose records spell every option out, or cannot run here."""
        from torchao.prototype import awq, mx_formats, smoothquant

        base, weights = ao.Int8WeightOnlyConfig(), ao.qat.fake_quantize_config.Int4WeightFakeQuantizeConfig()
        int4 = ao.Int4WeightOnlyConfig()
        assert (int4.group_size, int4.int4_packing_format) == (128, "plain")
        assert (weights.group_size, weights.activation_dtype) == (128, torch.float8_e4m3fn)
        assert awq.AWQConfig(base, "prepare").scale_search_space_size == 20
        assert smoothquant.SmoothQuantConfig(base, "prepare").alpha == 0.5
        microscaled = mx_formats.MXDynamicActivationMXWeightConfig()
        assert (microscaled.block_size, microscaled.scaling_mode.name) == (32, "RCEIL")
        assert mx_formats.NVFP4WeightOnlyConfig().use_dynamic_per_tensor_scale

    def test_an_older_version_is_kept_with_a_warning(self, ao):
        from torchao.core.config import config_from_dict

        with pytest.warns(UserWarning, match="Stored version is not the same"):
            assert (
                config_from_dict({"_type": "IntxWeightOnlyConfig", "_version": 1, "_data": {}}).version == 1
            )

    @cases(
        "stored, problem",
        foreign_class=({"_type": "Popen", "_data": {}}, "Failed to find class Popen"),
        no_data=({"_type": "PerRow"}, "missing required"),
        no_type=({"_data": {}}, "missing required"),
        unknown_field=({"_type": "PerRow", "_data": {"axis": 1}}, "Failed to create instance of PerRow"),
    )
    def test_refuses(self, ao, stored, problem):
        from torchao.core.config import config_from_dict

        with pytest.raises(ValueError, match=problem):
            config_from_dict(stored)


@instantiate_parametrized_tests
class TestTorchaoCheckpoints:
    @parametrize("assign", [True, False])
    @cases("make", **STORED)
    def test_state_dict(self, ao, tmp_path, make, assign):
        saved, loaded = (
            quantized(ao, nested(), make(ao)),
            nested() if assign else quantized(ao, nested(), make(ao)),
        )
        torch.save(saved.state_dict(), tmp_path / "model.pt")
        with known(defects.checkpoint_with_enum_is_refused):
            state = torch.load(tmp_path / "model.pt", weights_only=True)
        loaded.load_state_dict(state, assign=assign)
        assert torch.equal(loaded(TOKENS), saved(TOKENS))

    @cases(
        "other",
        group=lambda ao: ao.IntxWeightOnlyConfig(torch.int3, ao.PerGroup(32)),
        width=lambda ao: ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(16)),
    )
    def test_another_format_is_refused(self, ao, other):
        state = quantized(ao, nested(), STORED["intx"](ao)).state_dict()
        with pytest.raises(RuntimeError, match="metadata mis"):
            quantized(ao, nested(), other(ao)).load_state_dict(state)

    @cases("make", **STORED)
    def test_safetensors_file(self, ao, safetensors, tmp_path, make):
        files = pytest.importorskip("safetensors.torch")
        from torchao.prototype.safetensors.safetensors_utils import is_metadata_torchao

        saved, loaded = quantized(ao, nested(), make(ao)), nested()
        tensors, metadata = safetensors.flatten_tensor_state_dict(saved.state_dict())
        files.save_file(tensors, tmp_path / "model", metadata)
        state, left = safetensors.unflatten_tensor_state_dict(files.load_file(tmp_path / "model"), metadata)
        loaded.load_state_dict(state, assign=True)
        assert is_metadata_torchao(metadata) and not is_metadata_torchao({"format": "pt"}) and not left
        assert subclasses(loaded) == subclasses(saved) and torch.equal(loaded(TOKENS), saved(TOKENS))

    def test_safetensors_shard_waits_for_the_rest_of_a_weight(self, ao, safetensors):
        state = quantized(ao, nested(), STORED["int8"](ao)).state_dict()
        tensors, metadata = safetensors.flatten_tensor_state_dict(state)
        del tensors["first._weight_scale"]
        whole, left = safetensors.unflatten_tensor_state_dict(tensors, metadata)
        assert set(state) - set(whole) == {"first.weight"}
        assert set(left) == {"first._weight_qdata", "first._weight_zero_point"}

    def test_safetensors_with_top_level_names(self, ao, safetensors):
        state = quantized(ao, nn.Linear(8, 4), STORED["int8"](ao)).state_dict()
        with known(defects.safetensors_needs_dotted_names):
            whole, _ = safetensors.unflatten_tensor_state_dict(*safetensors.flatten_tensor_state_dict(state))
        assert list(whole) == list(state)

    @pytest.mark.nightly
    def test_across_instruction_sets(self, ao, tmp_path):
        from torchao.prototype.quantization.int4.inference_workflow import PrototypeInt4WeightOnlyConfig

        configs = {name: make(ao) for name, make in STORED.items()} | {
            "int4": PrototypeInt4WeightOnlyConfig(32)
        }
        layers = {
            name: quantized(ao, nn.Linear(64, 64, bias=False), config) for name, config in configs.items()
        }
        x, file = torch.randn(4, 64), tmp_path / "layers.pt"
        torch.save(({name: layer.weight.detach() for name, layer in layers.items()}, x), file)
        environment = os.environ | {"ATEN_CPU_CAPABILITY": "default"}
        subprocess.run([sys.executable, "-P", "-c", LOAD_ELSEWHERE, file], env=environment, check=True)
        agreement = {name: sqnr(layers[name](x), output) for name, output in torch.load(file).items()}

        def only_int4_differs():
            assert [name for name, decibels in agreement.items() if decibels < 90] == ["int4"], agreement

        with known(defects.int4_checkpoint_depends_on_isa, instead=only_int4_differs):
            assert min(agreement.values()) > 90, agreement
