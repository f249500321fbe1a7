"""Fourier transforms as matrix products, which have kernels and leave no complex tensor."""

from __future__ import annotations

import numpy as np

from snugnet.ir import Value, ops
from snugnet.ir.composed import spectra
from snugnet.ir.ops.spectra import ComplexPart, Fourier, RealFourier
from snugnet.ir.orders import inverse, is_identity
from snugnet.passes.engine import Declined, Editor, Outcome, rule


@rule(Fourier)
def spell_fourier(op: Fourier, edit: Editor) -> Outcome:
    shape = op.input.shape or ()
    samples = shape[op.axis] if shape else None
    if not isinstance(samples, int) or max(samples, op.length) > spectra.MOST_POINTS:
        return Declined(f"its transform does not have a fixed size of up to {spectra.MOST_POINTS:,} points")
    make, last = edit.builder(op), len(shape) - 1
    order = [*(axis for axis in range(last) if axis != op.axis), op.axis, last]
    x = op.input if is_identity(order) else make.transpose(op.input, order)
    bins = op.length // 2 + 1 if op.onesided and not op.inverse else op.length
    matrix = spectra.fourier_matrix(op.length, samples, bins, op.inverse)
    if op.inverse and op.onesided:
        # Each bin stands for its mirror image too, and the signal is real.
        doubled = 2 * np.arange(samples)
        pairs = spectra.transformed(make, x, matrix * (doubled <= op.length) * (1 + (doubled % op.length > 0)))
        result = make.slice(pairs, [*[(None, None, 1)] * last, (0, 1, 1)])
    else:
        result = spectra.transformed(make, x, matrix)
    return make.finish(result if is_identity(order) else make.transpose(result, inverse(order)))


@rule(ComplexPart)
def spell_spectrum(op: ComplexPart, edit: Editor) -> Outcome:
    views, source = list[ops.Op](), op.input.producer
    while isinstance(source, ops.View):
        views.insert(0, source)
        source = source.input.producer
    if not isinstance(source, RealFourier):
        return None
    (rows, length), (given_rows, samples) = source.lengths, (source.input.shape or (None, None))[-2:]
    if (rows, given_rows) != (1, 1) or not isinstance(samples, int) or max(length, samples) > spectra.MOST_POINTS:
        return Declined(f"its transform is not of single rows, of up to {spectra.MOST_POINTS:,} points")
    make, matrix = edit.builder(op), spectra.fourier_matrix(length, samples, length // 2 + 1)

    def part(imaginary: bool) -> Value:
        value = spectra.times_matrix(make, source.input, matrix.imag if imaginary else matrix.real)
        for view in views:
            value = make.emit(view.clone([value], source=None))
        return value

    if op.part == "magnitude":
        return make.finish(spectra.magnitude(make, part(False), part(True)))
    return make.finish(part(op.part == "imaginary"))
