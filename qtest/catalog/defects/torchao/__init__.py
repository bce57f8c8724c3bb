"""Defects of torchao, and of the kernels beneath it."""
