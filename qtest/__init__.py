"""Quantization tests on real kernels, and the runner that loses none of them."""
