"""The configs whose kernels need a GPU, with the same references as on a CPU."""

from qtest.catalog.torchao.builders.recipes import Recipe, quantizing
from qtest.catalog.torchao.builders.records import MX_FORMATS, lines
from qtest.catalog.torchao.configs import PRUNED, stable
from qtest.reference.blocks import PER_TENSOR
from qtest.reference.float_schemes import NVFP4, Float8, Microscaling
from qtest.reference.integer_schemes import Offset

BFLOAT16 = ("bfloat16",)
_FLOAT8 = "Float8DynamicActivationFloat8WeightConfig"
_WHOLE, _MXFP8 = Float8(block=PER_TENSOR), Microscaling(scaling="RCEIL")


def _prototype(name: str, arguments: str = "") -> tuple[str, str]:
    return f"{name}.cuda", lines(MX_FORMATS, quantizing(f"MX.{name}({arguments})"))


BY_LEAST_CAPABILITY = {
    (8, 0): [
        Recipe(
            *stable("Int4WeightOnlyConfig.cuda", "32, int4_packing_format='tile_packed_to_4d'"),
            Offset((32,)),
            multiples=(8, 1024),
            dtypes=BFLOAT16,
        ),
        Recipe(
            "SemiSparseWeightConfig.cuda",
            lines(PRUNED.source, "sparsity.sparsify_(model, sparsity.SemiSparseWeightConfig())"),
            PRUNED.weights,
            multiples=(64, 64),
            dtypes=BFLOAT16,
        ),
    ],
    (8, 9): [Recipe(*stable(f"{_FLOAT8}.cuda_per_tensor", ""), _WHOLE, _WHOLE, (16, 16), BFLOAT16)],
    (9, 0): [
        Recipe(
            *stable(f"{_FLOAT8}.cuda_per_row", "granularity=Q.PerRow()"),
            Float8(),
            Float8(),
            (16, 16),
            BFLOAT16,
        )
    ],
    (10, 0): [
        Recipe(*_prototype("MXDynamicActivationMXWeightConfig"), _MXFP8, _MXFP8, (32, 32), BFLOAT16),
        Recipe(
            *_prototype("NVFP4DynamicActivationNVFP4WeightConfig", "use_triton_kernel=False"),
            NVFP4(),
            NVFP4(),
            (16, 32),
            BFLOAT16,
        ),
    ],
}
LEAST_CAPABILITY = {
    f"{recipe.name}.linear": least for least, recipes in BY_LEAST_CAPABILITY.items() for recipe in recipes
}
OPERATORS = [recipe.linear_record() for recipes in BY_LEAST_CAPABILITY.values() for recipe in recipes]
