"""Fourier transforms and complex numbers."""

from __future__ import annotations

import numpy as np

from snugnet.ir import Array
from snugnet.ir.ops.spectra import ComplexPart, Fourier, RealFourier
from snugnet.reference.semantics import computes


@computes(Fourier)
def fourier(op: Fourier, x: Array) -> Array:
    parts = x.astype(np.promote_types(x.dtype, np.float32))
    signal = parts[..., 0] + 1j * parts[..., 1] if x.shape[-1] == 2 else parts[..., 0]
    if op.inverse and op.onesided:
        return np.fft.irfft(signal, op.length, op.axis)[..., None]
    result = (np.fft.ifft if op.inverse else np.fft.fft)(signal, op.length, op.axis)
    result = result.take(np.arange(op.length // 2 + 1), op.axis) if op.onesided else result
    return np.stack([result.real, result.imag], axis=-1)


@computes(RealFourier)
def real_fourier(op: RealFourier, x: Array) -> Array:
    return np.fft.rfft2(x.astype(np.float64), op.lengths)


@computes(ComplexPart)
def complex_part(op: ComplexPart, x: Array) -> Array:
    return np.asarray(x.real if op.part == "real" else x.imag if op.part == "imaginary" else np.abs(x))
