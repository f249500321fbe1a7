"""Signal to noise, from energies that add up over samples."""

from __future__ import annotations

import math

import numpy as np

from snugnet.ir import Array

_MOST_DB = 150.0
"""Float32's own resolution. It stands for no noise at all, as JSON has no infinity."""


def energies(want: Array, got: Array) -> tuple[float, float]:
    """Of the signal and of the noise, over the cells where `want` is finite."""
    want, got = (array.astype(np.float64).reshape(-1) for array in (want, got))
    finite = np.isfinite(want)
    want, error = want[finite], got[finite] - want[finite]
    return float(want @ want), float(error @ error) if np.isfinite(error).all() else math.inf


def decibels(signal: float, noise: float) -> float:
    if not noise or not signal or not math.isfinite(noise):
        return -_MOST_DB if noise else _MOST_DB
    return max(min(10 * (math.log10(signal) - math.log10(noise)), _MOST_DB), -_MOST_DB)
