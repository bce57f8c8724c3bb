"""Inputs of four channels, off centre and wider than the unit normal."""

import torch


def rows():
    return torch.randn(16, 4) * 2 + 0.5


def images():
    return torch.randn(2, 4, 6, 6) * 2 + 0.5
