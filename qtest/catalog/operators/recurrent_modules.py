"""The dynamic and reference modules for recurrent cells and networks."""

from dataclasses import replace
from functools import partial

from qtest.catalog.operators.builders.packed import FBGEMM
from qtest.catalog.operators.builders.saving import module
from qtest.catalog.operators.recurrent import GRU, KINDS, LSTM, NETWORKS, Recurrent
from qtest.operators import Operator

SIZES = "x.shape[-1], state[0].shape[-1]"
CELL_NAMES = 'names = ["ih", "hh"]'
NETWORK_NAMES = """\
ends = ("", "_reverse")[: 1 + bidirectional]
names = [f"{side}_l{layer}{end}" for layer in range(layers) for end in ends for side in ("ih", "hh")]"""
BY_NAME = """\
named_weights = {f"weight_{name}": each for name, each in zip(names, weights)}
named_biases = {f"bias_{name}": each for name, each in zip(names, biases)}"""

DYNAMIC_CELL_FILLING = """\
module.set_weight_bias({"weight": named_weights, "bias": named_biases})
module.bias_ih, module.bias_hh = map(torch.nn.Parameter, biases)"""
DYNAMIC_NETWORK_FILLING = "module.set_weight_bias(named_weights | named_biases)"

# A blank reference module has unsigned weights, and a state dict holds no dtype. Weights lie off their grid.
REFERENCE_FILLING = """\
signed = {"qscheme": torch.per_tensor_affine, "dtype": torch.qint8, "scale": 1.0, "zero_point": 0}
qparams = {"is_decomposed": False} | dict.fromkeys(named_weights, signed)
blank = lambda build=blank: build(weight_qparams_dict=qparams)
module = blank()
floats = {name: each.dequantize() + each.q_scale() / 4 for name, each in named_weights.items()}
scales = {f"{name}_scale": torch.tensor(each.q_scale()) for name, each in named_weights.items()}
module.load_state_dict(floats | scales | named_biases, strict=False)"""


def _package(kind: Recurrent) -> str:
    return f"nn.quantized.{'reference' if kind.arithmetic == 'float32' else 'dynamic'}"


def cell(kind: Recurrent, filling: str) -> Operator:
    family, _, nonlinearity = kind.name.partition("_")
    return module(
        f"{_package(kind)}.{family.upper()}Cell" + (nonlinearity and f":{nonlinearity}"),
        SIZES + (nonlinearity and f", nonlinearity={nonlinearity!r}"),
        "\n".join([CELL_NAMES, BY_NAME, filling]),
        f"module(x, {kind.state_source})",
        kind.cell_sample,
        reference=kind.cell_reference,
    )


def network(kind: Recurrent, filling: str) -> Operator:
    dtype = ", dtype=torch.float16" * kind.half
    return module(
        f"{_package(kind)}.{kind.name.upper()}" + ":float16" * kind.half,
        f"{SIZES}, layers, batch_first=batch_first, bidirectional=bidirectional{dtype}",
        "\n".join([NETWORK_NAMES, BY_NAME, filling]),
        f"output, final = module(x, {kind.state_source})\n[output, {'*' * (kind.name == 'lstm')}final]",
        partial(kind.sample, reduce_range=True),
        reference=kind.reference,
        variants=[{"batch_first": True, "layers": 1, "bidirectional": False}],
        backends=FBGEMM if kind.half else None,
    )


DYNAMIC = [
    *(cell(kind, DYNAMIC_CELL_FILLING) for kind in KINDS),
    *(network(kind, DYNAMIC_NETWORK_FILLING) for kind in NETWORKS),
]
REFERENCE = [
    *(cell(replace(kind, arithmetic="float32"), REFERENCE_FILLING) for kind in KINDS),
    *(network(replace(kind, arithmetic="float32"), REFERENCE_FILLING) for kind in (LSTM, GRU)),
]
OPERATORS = [*DYNAMIC, *REFERENCE]
