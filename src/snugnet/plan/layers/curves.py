"""Functions of one 16-bit tensor that are computed, and not read from a table."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from snugnet.codegen.kernel import Numbers, float_bits
from snugnet.codegen.kernels import curves
from snugnet.codegen.kernels.epilogue import Output
from snugnet.codegen.kernels.formulas import Formula
from snugnet.codegen.kernels.scaling import Scaling, as_numbers, fixed_scaling
from snugnet.codegen.language import I16
from snugnet.ir import ops
from snugnet.passes.engine import Declined
from snugnet.plan.calls import Call, Place, Sizing
from snugnet.plan.context import Context
from snugnet.plan.layers.strided import Located, Mapper
from snugnet.plan.layers.sums import centred_reach
from snugnet.plan.lowering import Lowered, lowers
from snugnet.plan.wide_functions import is_ramp, is_widening, needs_no_table
from snugnet.reference import parameters
from snugnet.reference.approximations import curve_factor
from snugnet.reference.fixed_point import Multiplier, quantize_multiplier
from snugnet.reference.functions import clamp_bounds
from snugnet.reference.quantization import stored_bounds, uses_fixed_point
from snugnet.reference.unary import is_interpolated, samples


@dataclass(frozen=True)
class _Function:
    formula: Formula
    source: Located
    target: Located
    mapper: Mapper
    numbers: Numbers
    pointers: dict[str, Place]

    def calls(self, sizing: Sizing) -> list[Call]:
        source, target = self.source.view(sizing), self.target.view(sizing)
        return self.mapper.apply(self.formula, [source], target, sizing, self.numbers, self.pointers)


@lowers(ops.Unary, ops.Quantize)
def lower_wide_function(op: ops.Unary | ops.Quantize, context: Context) -> Lowered:
    if not needs_no_table(op) and not is_widening(op):
        return Declined(f"no kernel computes it from {op.input.dtype} to {op.output.dtype}")
    formula: Formula
    pointers = {}
    if isinstance(op, ops.Quantize):
        (output, numbers), (scaling, extra) = context.output(op), _scaling(op, parameters.input_multiplier(op))
        formula, numbers = curves.Requantize(output, False, scaling), numbers | extra
    elif is_ramp(op):
        formula, numbers = _fixed_ramps(op, context) if uses_fixed_point(op) else _real_ramps(op, context)
    elif is_interpolated(op):
        output, numbers = context.output(op, centred=False)
        formula = curves.Interpolated(output, False)
        pointers["samples"] = context.constant(samples(op).astype(np.int16))
    elif op.function == "rsqrt":
        scaling, fields = fixed_scaling(parameters.root_multiplier(op), 0, 1 << 20)
        output, numbers = context.output(op)
        formula, numbers = curves.InverseRoot(output, False, scaling), numbers | as_numbers(fields, "rescale")
    else:
        factor, shift = curve_factor(op.input.q.scale)
        formula, pointers = curves.Curve(I16, op.function == "tanh"), {"segments": context.constant(curves.segments())}
        numbers = {"factor": factor, "half": 1 << shift >> 1, "shift": shift}
    numbers["first_zero_point"] = context.zero_point(op.input)
    source, target = Located.of(op.input, context), Located.of(op.output, context)
    return _Function(formula, source, target, Mapper(context, op.output), numbers, pointers)


def _scaling(op: ops.Op, multiplier: Multiplier, name: str = "rescale") -> tuple[Scaling, Numbers]:
    reach = centred_reach(op.input)
    scaling, fields = fixed_scaling(multiplier, -reach, reach)
    return scaling, as_numbers(fields, name)


def _fixed_ramps(op: ops.Unary, context: Context) -> tuple[Formula, Numbers]:
    (output, numbers), multiplier = context.output(op), parameters.input_multiplier(op)
    if bounds := clamp_bounds(op):
        held = op.output
        if op.function == "relu6":
            # TFLite Micro never looks at the output's parameters.
            held, multiplier = op.input, quantize_multiplier(1.0)
        low, high = map(int, stored_bounds(held, bounds))
        numbers = {"zero_point": held.real_zero, "low": low, "high": high}
        scaling, extra = _scaling(op, multiplier)
        return curves.Requantize(Output(output.type, held.real_zero != 0), False, scaling), numbers | extra
    slope = multiplier if op.function == "abs" else parameters.leak_multiplier(op)
    (scaling, above), (negative, below) = _scaling(op, multiplier), _scaling(op, slope, "negative")
    ramps = curves.Ramps(
        output, False, scaling, negative, "operand" if op.function == "abs" else "result" if op.alpha < 0 else None
    )
    return ramps, numbers | above | below


def _real_ramps(op: ops.Unary, context: Context) -> tuple[Formula, Numbers]:
    output, numbers = context.output(op)
    floor, ceiling = clamp_bounds(op) or (-math.inf, math.inf)
    slope = {"abs": -1, "leaky_relu": op.alpha}.get(op.function, 1)
    reals = {"first_scale": op.input.q.scale, "scale": op.output.q.scale, "slope": slope}
    with np.errstate(over="ignore"):
        numbers |= {name: float_bits(real) for name, real in (reals | {"floor": floor, "ceiling": ceiling}).items()}
    return curves.RealRamps(output, False), numbers
