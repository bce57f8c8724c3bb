"""Quantization that searches: HQQ fits each group's parameters by turns with its codes, GPTQ the weights."""

from collections.abc import Callable

import numpy as np

from qtest.reference.arrays import Real
from qtest.reference.blocks import Block, per_block
from qtest.reference.estimates import Estimate

TURNS = 20


def squared_errors(x: Real, rounded: Estimate, block: Block) -> Real:
    """Of each block. A value on a boundary is as far from one neighbour as from the other."""
    return per_block(np.mean, (np.abs(rounded.real - x) + rounded.error) ** 2, block)


def fitted_scales(weight: Real, group: int, low: int, high: int) -> Real:
    """The rounded weight, where each scale is the least-squares fit to the codes of the turn before."""
    groups = weight.reshape(-1, group)
    scale = np.maximum(np.abs(groups).max(1, keepdims=True) / -low, 2.0**-23)
    for _ in range(TURNS):
        codes = np.clip(np.rint(groups / scale), low, high)
        squares = (codes**2).sum(1, keepdims=True)
        scale = np.where(squares > 0, (groups * codes).sum(1, keepdims=True) / np.maximum(squares, 1), scale)
    return np.asarray(np.clip(np.rint(groups / scale), low, high) * scale).reshape(weight.shape)


def fitted_offsets(weight: Real, group: int, high: int) -> Real:
    """The rounded weight, where each zero point is fitted, sparing outliers, while the mean error falls."""
    groups = weight.reshape(-1, group)
    step = np.maximum(np.ptp(groups, axis=1, keepdims=True) / high, 1 / 20_000)
    zero_point, best = np.rint(-groups.min(1, keepdims=True) / step), np.inf
    for turn in range(TURNS):
        codes = np.clip(np.rint(groups / step + zero_point), 0, high)
        residue = groups - (codes - zero_point) * step
        size = np.maximum(np.abs(residue), 1e-30)
        outliers = np.sign(residue) * np.maximum(size - size**-0.3 / (10 * 1.01**turn), 0)
        zero_point = (codes - (groups - outliers) / step).mean(1, keepdims=True)
        if size.mean() >= best:
            break
        best = size.mean()
    codes = np.clip(np.rint(groups / step + zero_point), 0, high)
    return np.asarray((codes - zero_point) * step).reshape(weight.shape)


def compensated(weight: Real, hessian: Real, rounded: Callable[[Real], Real], damping: float) -> Real:
    """GPTQ: each column is rounded in turn, and the later ones make up for it as far as the inputs allow."""
    weight, damped = weight.copy(), hessian + damping * np.diag(hessian).mean() * np.eye(len(hessian))
    for column in range(len(hessian)):
        inverse = np.linalg.inv(damped[column:, column:])
        error = weight[:, column] - rounded(weight[:, column])
        weight[:, column:] -= np.outer(error, inverse[0] / inverse[0, 0])
    return weight
