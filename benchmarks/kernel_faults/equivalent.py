"""Faults that no test could catch, because the wrong kernel behaves exactly as the right one."""

import re

from benchmarks.kernel_faults.faults import Fault

# Regular expressions over a fault's description, by the reason that they make no difference.
EQUIVALENT = {
    "The argument is a hint, or concerns storage or gradients and not the values returned.": (
        r"argument \((layout|device|pin_memory|inplace|scale_grad_by_freq|sparse|x_shape|unsafe)\)",
        r"learnable.*affine: ignored argument \(grad_factor\)",
        r"topk: ignored argument \(sorted\)",
    ),
    "Torch's kernel ignores the argument, or takes one value only.": (
        r"embedding.*argument \(mode\)",
        r"dropout: ignored argument",
        r"onednn::qconv.*argument \((algorithm|unary_algorithm|alpha)\)",
    ),
    "Torch's kernel refuses that layout, or the tensor is a packed buffer that has no other.": (
        r"embedding_(bag_)?(byte|[24]bit)(_rowwise_offsets)?: .*non-contiguous (weight|indices|offsets)",
        r"one layout \(non-contiguous (W_prepack|mat2)\)",
        r"int4mm.*non-contiguous self",
        r"fp16_weight.*non-contiguous W\)",
    ),
    "The result is uninitialized, or does not depend on the values that the fault changes.": (
        r"aten::_?empty.*: (one step|one element|vector tail|one layout)",
        r"aten::(q_scale|q_zero_point|q_per_channel_axis|qscheme): one layout",
    ),
    "The result is always a whole number of vectors.": (r"int4mm.*vector tail",),
}


def is_equivalent(fault: Fault) -> bool:
    return any(re.search(pattern, str(fault)) for patterns in EQUIVALENT.values() for pattern in patterns)
