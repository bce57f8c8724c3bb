"""The weights inside packed arguments, under the names that the operator records give them."""

from typing import Any

import torch

from qtest.graph.calls import Call
from qtest.graph.grids import unpacked
from qtest.operators import Operator

_GEOMETRY = ("stride", "padding", "output_padding", "dilation")


def packed_arguments(operator: Operator, packed: Any) -> dict[str, Any]:
    if operator.name.startswith("onednn::"):
        return {
            "weight": packed.to_dense().t().contiguous() if "linear" in operator.name else packed.to_dense()
        }
    weight, bias = unpacked(packed)
    if "embedding" in operator.name:
        return {"table": _in_whole_bytes(weight)}
    if "conv" not in operator.name:
        return {"weight": weight, "bias": bias}
    geometry = {name: getattr(packed, name)() for name in _GEOMETRY if name in operator.prepare}
    if "1d" in operator.name:  # It is packed as an image of one row.
        weight = weight.squeeze(2) if weight.ndim == 4 else weight
        geometry = {name: sizes[-1:] for name, sizes in geometry.items()}
    return {"weight": weight, "bias": bias, **geometry, "groups": packed.groups()}


def _in_whole_bytes(table: torch.Tensor) -> torch.Tensor:
    """Records hold 4-bit codes one to a byte."""
    if table.dtype != torch.quint4x2:
        return table
    pairs = table.int_repr()
    codes = torch.stack([pairs & 15, pairs >> 4], -1).reshape(table.shape)
    qparams = table.q_per_channel_scales(), table.q_per_channel_zero_points()
    return torch._make_per_channel_quantized_tensor(codes, *qparams, 0)


def recurrent_arguments(call: Call) -> tuple[str, dict[str, Any]] | None:
    """The record and the arguments of a recurrent network or cell, whose weights are packed in groups."""
    if call.operator in ("quantized_lstm", "quantized_gru"):
        return _network(call)
    if call.operator.endswith("_cell_dynamic"):
        x, state, *packed = call.args[:4]
        one_step = {
            "batch_sizes": [len(x)],
            "bidirectional": False,
            "batch_first": False,
            "reduce_range": True,
        }
        return call.name, {"x": x, "state": _listed(state), **_layers(packed), **one_step}
    return None


def _network(call: Call) -> tuple[str, dict[str, Any]] | None:
    named = call.named()
    x, batch_first = next(iter(named.values())), named.get("batch_first", False)
    cells = [each.__getstate__()[0] for each in named["params"]]
    kind, _, _, options, _ = cells[0]
    record = {"quantized_dynamic": call.name, "quantized_fp16": f"{call.name}_fp16"}.get(kind)
    if record is None or record.endswith(".data_fp16"):
        return None
    steps, batch = (x.shape[1], x.shape[0]) if batch_first else x.shape[:2]
    return record, {
        "x": x,
        "state": _listed(named["hx"]),
        **_layers([packed for cell in cells for packed in cell[4]]),
        "batch_sizes": named["batch_sizes"].tolist() if "batch_sizes" in named else [batch] * steps,
        "layers": named["num_layers"],
        "bidirectional": named["bidirectional"],
        "batch_first": batch_first,
        "reduce_range": any(options),
    }


def _layers(packed: list[Any]) -> dict[str, list[torch.Tensor]]:
    layers = [unpacked(each) for each in packed]
    return {
        "weights": [weight for weight, _ in layers],
        "biases": [torch.zeros(len(weight)) if bias is None else bias for weight, bias in layers],
    }


def _listed(state: Any) -> list[torch.Tensor]:
    return [state] if isinstance(state, torch.Tensor) else list(state)
