"""The quantization suites."""
