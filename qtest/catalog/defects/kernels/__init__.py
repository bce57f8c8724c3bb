"""Known defects of the kernels, one module per family of operators."""
