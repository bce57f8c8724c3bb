"""How each assertion on a flow fails, in the words of a defect record."""

from qtest.defects import Wrong

CHANGES_FLOAT = Wrong("^the float result changed")
FAR_FROM_FLOAT = Wrong("^far from the float model")
FAR_FROM_REFERENCE = Wrong("^far from the reference model")
WRONG_KERNELS = Wrong("^wrong kernels")
BREAKS_REDUCED_RANGE = Wrong("^reduce_range is broken")
NOISE = (FAR_FROM_FLOAT, FAR_FROM_REFERENCE)
"""What a wrong kernel or a wrong lowering looks like."""
