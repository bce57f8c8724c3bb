"""Quantization flows as stages, assertions about those stages, and the crossing of models with flows.

Importing this package imports no torch, so that `availability` can say which flows exist before
any of them is loaded.
"""
