"""A tensor with the block that shares one scale: by tensor, row, column, group, tile or element."""

from typing import Any

from qtest.catalog.torchao.builders.samples import floats, layer_sizes
from qtest.operators import Arguments, Array, Draw, Tensor
from qtest.reference.blocks import PER_COLUMN, PER_ROW, PER_TENSOR, WHOLE, Block, sizes

KINDS: dict[str, Block] = {
    "row": PER_ROW,
    "tensor": PER_TENSOR,
    "column": PER_COLUMN,
    "group": (8,),
    "tile": (2, 4),
    "element": (1,),
    "channel": (WHOLE, 1, WHOLE),
}
BLOCKS: list[Arguments] = [
    *({"by": kind} for kind in ("tensor", "column", "group", "tile", "element")),
    {"by": "group", "rank": 1},
    {"by": "tile", "rank": 3},
    {"by": "channel", "rank": 3},
]


def blocked(
    draw: Draw, by: str = "row", rank: int = 2, fill: str = "", dtype: str | None = None, size: float = 1.0
) -> dict[str, Any]:
    """The arguments ``x`` and ``block``."""
    _, rows, columns = layer_sizes(draw, {"group": (1, 8), "tile": (2, 4)}.get(by, (1, 1)))
    shape = (3, rows, columns)[-rank:]
    return {"x": floats(draw, shape, fill, dtype, size), "block": list(sizes(KINDS[by], shape))}


def squeezed(values: Array, x: Tensor, block: list[int]) -> Array:
    """One value for each block, without the dimensions that a block spans."""
    spanned = tuple(axis for axis, size in enumerate(block) if 1 < size == x.shape[axis])
    return values.squeeze(spanned)
