"""Training in low precision: float8, forward and backward, and the prototypes in int8."""

from dataclasses import dataclass, replace

from qtest.catalog.torchao.builders.gradients import bias_gradient, rows, training_record
from qtest.catalog.torchao.builders.recipes import quantizing
from qtest.catalog.torchao.builders.records import close, lines, values_of
from qtest.catalog.torchao.builders.samples import DTYPES
from qtest.operators import Arguments, Array, Operator, Tensor
from qtest.reference.blocks import PER_COLUMN, PER_ROW, PER_TENSOR
from qtest.reference.estimates import UNQUANTIZED, Estimate, Scheme, linear
from qtest.reference.float_schemes import TrainingFloat8
from qtest.reference.integer_schemes import Affine, Ternary

Pair = tuple[Scheme, Scheme]
IN_FLOAT: Pair = (UNQUANTIZED, UNQUANTIZED)


@dataclass(frozen=True)
class Products:
    """The schemes of the two operands in each product of a step. A row runs along the summed dimension.

    ``summed_in`` is the dtype of the products, if that is not the layer's.
    """

    output: Pair
    input_gradient: Pair
    weight_gradient: Pair
    summed_in: str | None = None

    def reference(self, x: Tensor, weight: Tensor, bias: Tensor | None, gradient: Tensor) -> Arguments:
        dtype, tokens, back = x.dtype, rows(x), rows(gradient)

        def product(schemes: Pair, left: Array, right: Array, offset: Array | None = None) -> Estimate:
            operands = (
                scheme.rounded(each, dtype) for scheme, each in zip(schemes, (left, right), strict=True)
            )
            return linear(next(operands), next(operands), offset, self.summed_in or dtype).held_in(dtype)

        output = product(self.output, tokens, weight.real, values_of(bias))
        return {
            "output": close(output.reshape(*gradient.shape), dtype),
            "x": close(product(self.input_gradient, back, weight.real.T).reshape(*x.shape), dtype),
            "weight": close(product(self.weight_gradient, back.T, tokens.T), dtype),
            "bias": bias and close(bias_gradient(gradient), dtype),
        }


ALL_IN_FLOAT = Products(IN_FLOAT, IN_FLOAT, IN_FLOAT)
E4M3, E5M2 = TrainingFloat8(), TrainingFloat8("float8_e5m2")
ROWS = TrainingFloat8(block=PER_ROW, power_of_two=True)
TENSORWISE = Products((E4M3, E4M3), (E5M2, E4M3), (E5M2, E4M3))
ROWWISE = Products((ROWS, ROWS), (ROWS, ROWS), (ROWS, ROWS))
FLOAT_WEIGHT_GRADIENT = Products((ROWS, ROWS), (ROWS, replace(ROWS, block=PER_TENSOR)), IN_FLOAT)


def float8(name: str, recipe: str, products: Products, options: str = "") -> Operator:
    prepare = lines(
        "import dataclasses",
        "from torchao.float8 import Float8LinearConfig, convert_to_float8_training",
        f"config = dataclasses.replace(Float8LinearConfig.from_recipe_name({recipe!r}), {options})",
        "convert_to_float8_training(model, config=config)",
    )
    return training_record(f"Float8Linear.{name}", prepare, products.reference, (1, 1), DTYPES)


def prototype(module: str, name: str, arguments: str, products: Products) -> Operator:
    config = name.partition(".")[0]
    prepare = lines(
        f"from torchao.prototype.quantized_training.{module} import {config}",
        quantizing(f"{config}({arguments})"),
    )
    return training_record(name, prepare, products.reference, (1, 1), ("float32",))


INT8 = Affine(-127, 127)
INT8_PAIR: Pair = (INT8, INT8)
INT8_TRANSPOSED = replace(INT8, block=PER_COLUMN)

OPERATORS = [
    float8("tensorwise", "tensorwise", TENSORWISE),
    float8("tensorwise_emulated", "tensorwise", TENSORWISE, "emulate=True"),
    float8("tensorwise_padded", "tensorwise", TENSORWISE, "pad_inner_dim=True"),
    float8("rowwise", "rowwise", replace(ROWWISE, summed_in="bfloat16")),
    float8("rowwise_emulated", "rowwise", ROWWISE, "emulate=True"),
    float8("rowwise_with_gw_hp", "rowwise_with_gw_hp", replace(FLOAT_WEIGHT_GRADIENT, summed_in="bfloat16")),
    float8("rowwise_with_gw_hp_emulated", "rowwise_with_gw_hp", FLOAT_WEIGHT_GRADIENT, "emulate=True"),
    prototype(
        "int8_mixed_precision",
        "Int8MixedPrecisionTrainingConfig.subclass",
        "",
        Products(INT8_PAIR, INT8_PAIR, INT8_PAIR),
    ),
    prototype(
        "int8_mixed_precision",
        "Int8MixedPrecisionTrainingConfig.modules",
        "module_swap=True",
        Products(INT8_PAIR, INT8_PAIR, INT8_PAIR),
    ),
    prototype(
        "int8_mixed_precision",
        "Int8MixedPrecisionTrainingConfig.forward_only",
        "grad_input=False, grad_weight=False, module_swap=True",
        Products(INT8_PAIR, IN_FLOAT, IN_FLOAT),
    ),
    prototype(
        "int8",
        "Int8WeightOnlyQuantizedTrainingConfig.linear",
        "",
        Products((UNQUANTIZED, INT8), (UNQUANTIZED, INT8_TRANSPOSED), IN_FLOAT),
    ),
    prototype(
        "bitnet",
        "BitNetTrainingConfig.linear",
        "",
        Products((INT8, Ternary()), (UNQUANTIZED, Ternary()), (UNQUANTIZED, INT8_TRANSPOSED)),
    ),
    training_record(
        "Float8TrainingOpConfig.linear",
        lines(
            "from torchao.prototype.moe_training.config import Float8TrainingOpConfig",
            quantizing("Float8TrainingOpConfig()"),
        ),
        ROWWISE.reference,
        (16, 16),
        ("bfloat16",),
    ),
]
