"""torchao's layers, quantizers and observers keep their arguments where their users read them."""

from importlib import import_module

import torch

from qtest import instantiate_parametrized_tests, parametrize

HALF, CPU = torch.float16, torch.device("cpu")
SIZES = {"in_features": 128, "out_features": 8, "groupsize": 64}
PRECISIONS = {"precision": HALF, "scales_precision": torch.float64}
TABLE = {"group_size": 2, "scale_precision": HALF, "zero_point_precision": torch.int8}
AFFINE = {
    "mapping_type": "mapping",
    "target_dtype": torch.int8,
    "granularity": "blocks",
    "quant_min": -5,
    "quant_max": 6,
}
AFFINE_OPTIONS = {**AFFINE, "eps": 0.5, "scale_dtype": HALF, "zero_point_dtype": HALF, "preserve_zero": False}
ARGUMENTS = {
    "linear_quant_modules.WeightOnlyInt4Linear": {
        **SIZES,
        **PRECISIONS,
        "inner_k_tiles": 2,
        "device": CPU,
        "dtype": None,
    },
    "linear_quant_modules.Int8DynActInt4WeightLinear": {**SIZES, "precision": HALF},
    "linear_quant_modules.Int4WeightOnlyQuantizer": {
        "padding_allowed": False,
        "device": CPU,
        "precision": HALF,
    },
    "linear_quant_modules.Int8DynActInt4WeightQuantizer": {
        **PRECISIONS,
        "padding_allowed": True,
        "device": CPU,
    },
    "qat.linear.Int8DynActInt4WeightQATQuantizer": {**PRECISIONS, "padding_allowed": True},
    "qat.linear.Int4WeightOnlyQATQuantizer": PRECISIONS,
    "qat.embedding.Int4WeightOnlyEmbedding": {
        "num_embeddings": 3,
        "embedding_dim": 4,
        **TABLE,
        "output_dtype": HALF,
    },
    "qat.embedding.Int4WeightOnlyEmbeddingQATQuantizer": TABLE,
    "observer.AffineQuantizedMinMaxObserver": AFFINE_OPTIONS,
    "pt2e._affine_quantization.AffineQuantizedPlaceholderObserver": {**AFFINE_OPTIONS, "is_dynamic": True},
    "pt2e._affine_quantization.AffineQuantizedMovingAverageMinMaxObserver": {
        **AFFINE_OPTIONS,
        "is_dynamic": True,
        "averaging_constant": 1,
    },
    "pt2e.fake_quantize.AffineFakeQuantize": {**AFFINE, "is_dynamic": True},
    "pt2e.observer.PlaceholderObserver": {
        "dtype": HALF,
        "quant_min": 1,
        "quant_max": 2,
        "qscheme": "any",
        "eps": 0.5,
    },
    "pt2e.observer.FixedQParamsObserver": {
        "scale": 0.5,
        "zero_point": 1,
        "dtype": HALF,
        "qscheme": "any",
        "quant_max": 9,
    },
    "pt2e._numeric_debugger.OutputLogger": {"debug_info": 1, "node_name": "a", "nn_module_stack": "b"},
}


@instantiate_parametrized_tests
class TestTorchaoAttributes:
    @parametrize("name", ARGUMENTS, name_fn=lambda name: name.rpartition(".")[2])
    def test_arguments_are_kept(self, name):
        module, _, kind = name.rpartition(".")
        made = getattr(import_module(f"torchao.quantization.{module}"), kind)(**ARGUMENTS[name])
        assert {key: getattr(made, key) for key in ARGUMENTS[name]} == ARGUMENTS[name]
