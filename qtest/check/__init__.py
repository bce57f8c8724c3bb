"""Checks a user's quantized model: traces its calls, judges each, and ranks its layers."""
