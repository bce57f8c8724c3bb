"""What a call computes, in words that a quantized kernel and its float counterpart share."""

import re
from functools import cache

from qtest.graph.calls import Call
from qtest.graph.grids import is_conversion

PRODUCTS = frozenset(
    [
        "conv",
        "linear",
        "matmul",
        "addmm",
        "baddbmm",
        "einsum",
        "scaled_dot_product_attention",
        "embedding",
        "embedding_bag",
        "lstm",
        "gru",
        "lstm_cell",
        "gru_cell",
        "rnn_tanh_cell",
        "rnn_relu_cell",
    ]
)
"""The costly kinds, of which a pass neither adds nor removes any."""

_MOVES = frozenset(
    [
        "clone",
        "copy",
        "repeat",
        "flip",
        "index",
        "index_select",
        "pixel_shuffle",
        "pixel_unshuffle",
        "channel_shuffle",
        "native_channel_shuffle",
        "unsafe_view",
        "unsafe_split",
        "unsafe_chunk",
        "reshape_alias",
        "roll",
        "gather",
        "repeat_interleave",
        "tile",
        "dropout",
        "feature_dropout",
        "to_copy",
    ]
)
_AFFIXES = re.compile(
    r"^quantized_|^q(?=conv|linear|add|mul|batch)|_dynamic|_fp16|_scalar|_pointwise|_byte|_4bit|(?<=[a-z])\dd"
)
_FUSED = re.compile(r"(conv|linear|add|mul|cat|batch_norm)(?:_(add))?(?:_(relu|leaky_relu|tanh))?")
_SYNONYMS = {
    "convolution": "conv",
    "convolution_mode": "conv",
    "conv_transpose": "conv",
    "mm": "matmul",
    "bmm": "matmul",
    "relu6": "clamp",
    "hardtanh": "clamp",
    "clip": "clamp",
    "concat": "cat",
    "swish": "silu",
    "native_batch_norm": "batch_norm",
}


def kinds(call: Call) -> tuple[str, ...]:
    """Such as ("conv", "relu") for `quantized::conv2d_relu`. A call that computes nothing has none."""
    if is_move(call) or is_conversion(call) or "choose_qparams" in call.operator:
        return ()
    if call.name.startswith("onednn::"):  # It is told by name what to fuse.
        fused = (each for each in call.args if isinstance(each, str) and each not in ("", "none"))
        return (*_kinds(call.operator), *(_SYNONYMS.get(each, each) for each in fused))
    return _kinds(call.operator)


@cache
def _kinds(operator: str) -> tuple[str, ...]:
    name = _AFFIXES.sub("", operator.strip("_"))
    if fused := _FUSED.fullmatch(name):
        return tuple(filter(None, fused.groups()))
    return (_SYNONYMS.get(name, name),)


def is_move(call: Call) -> bool:
    """Whether the result only holds elements of the first argument, as a view or a copy does."""
    if not call.is_dispatched:
        return False
    reshapes_itself = any(tag.name == "inplace_view" for tag in call.function.tags)
    return bool(call.function.is_view) or reshapes_itself or call.operator.strip("_") in _MOVES
