"""Pools, reductions and softmax."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from snugnet.codegen.kernel import Numbers, float_bits
from snugnet.codegen.kernels.epilogue import Output
from snugnet.codegen.kernels.pooling import Average, Pool, sum_type
from snugnet.codegen.kernels.reduction import ArgReduce, Reduce
from snugnet.codegen.kernels.scaling import Scaling, as_numbers, fixed_scaling
from snugnet.codegen.kernels.softmax import Softmax, TwoClasses
from snugnet.codegen.language import F32, Type
from snugnet.ir import Array, Op, is_quantized, ops
from snugnet.passes.engine import Declined
from snugnet.plan.calls import Call, Place, Sizing
from snugnet.plan.context import Context
from snugnet.plan.layers.rows import Rows
from snugnet.plan.layers.windows import extent_of, in_3d, window_of
from snugnet.plan.lowering import Lowered, lowers
from snugnet.reference import evaluate_op, parameters, softmax
from snugnet.reference.quantization import rescales, uses_fixed_point


def _is_narrow(op: Op) -> bool:
    return all(end.dtype.kind in "iu" and end.dtype.itemsize <= 2 for end in (op.input, op.output))


@lowers(ops.Pool)
def lower_pool(op: ops.Pool, context: Context) -> Lowered:
    if not _is_narrow(op) or not op.channels_last or len(op.window) > 3 or op.input.dtype != op.output.dtype:
        return Declined("the kernel takes 8 or 16 bits, channels last, and up to three spatial axes")
    source, cells, channels = context.stored(op.input), math.prod(op.window), context.channels(op.input)
    in_float = is_quantized(op.input) and (rescales(op, op.input) or not uses_fixed_point(op))
    average = None
    if isinstance(op, ops.AveragePool):
        quick = context.isa.lanes > 1 and context.isa.vector_floats and source.bits == 8 and cells <= 2**15
        average = Average("float" if in_float else "quick" if quick else "integer")
    elif rescales(op, op.input):
        return Declined("it rescales")
    output, numbers = context.output(op, centred=in_float)
    numbers |= {"input_zero_point": context.zero_point(op.input), "input_offset": context.number(op.input, 0)}
    if in_float:
        numbers |= {"input_scale": float_bits(op.input.q.scale), "output_scale": float_bits(op.output.q.scale)}
    kernel = Pool(source, output, channels, window_of(op), op.count_pads, average, sum_type(source, cells))
    return Pooled(op, kernel, context.ends(op), numbers)


@dataclass(frozen=True)
class Pooled:
    op: ops.Pool
    kernel: Pool
    pointers: dict[str, Place]
    numbers: Numbers

    def calls(self, sizing: Sizing) -> list[Call]:
        op, kernel = self.op, self.kernel
        after = in_3d([pad for _, pad in sizing.pads_of(op)], 0)
        at_once = min(kernel.channels, sizing.isa.lanes * (1 if kernel.average else 4))
        threads = sizing.threads_for(math.prod(sizing.shapes[op.output]) * math.prod(op.window) // at_once)
        return [Call.of(kernel, self.pointers, self.numbers, kernel.launch(extent_of(op, sizing), after), threads)]


@lowers(ops.Reduce)
def lower_reduce(op: ops.Reduce, context: Context) -> Lowered:
    axes = sorted(op.axes) or [op.input.type.rank or 0]
    first, stop = axes[0], axes[-1] + 1
    if op.function == "prod" or stop - first > len(axes):
        return Declined("the kernel takes no product, and only adjacent axes")
    source, known = context.stored(op.input), context.known(op.input)
    inner = None if None in known[stop:] else math.prod(size or 0 for size in known[stop:])
    picks = op.function in ("max", "min")
    if _is_narrow(op) and (
        op.input.dtype == op.output.dtype if picks else is_quantized(op.input) and is_quantized(op.output)
    ):
        output, numbers = context.output(op)
        numbers["input_zero_point"] = context.zero_point(op.input)
    else:
        return Declined(f"no kernel computes it from {op.input.dtype} to {op.output.dtype}")
    return _Reduced(op, range(first, stop), source, output, inner, context.ends(op), numbers)


@dataclass(frozen=True)
class _Reduced:
    """The kernel is chosen last, since the width of its sums depends on their count."""

    op: ops.Reduce
    axes: range
    source: Type
    output: Output
    inner: int | None
    pointers: dict[str, Place]
    numbers: Numbers

    def calls(self, sizing: Sizing) -> list[Call]:
        op, source, first, stop = self.op, self.source, self.axes.start, self.axes.stop
        shape = sizing.shapes[op.input]
        count = math.prod(shape[first:stop])
        if not count:
            op.fail("it reduces an empty axis")
        divisor = count if op.function == "mean" else 1
        sizes = {"count": count, "inner": math.prod(shape[stop:])}
        if op.function in ("max", "min"):
            kernel = Reduce(source, self.output, source, self.inner, "max" if op.function == "max" else "min")
        else:
            scaling, extra = _mean_scaling(op, divisor)
            kernel, sizes = Reduce(source, self.output, sum_type(source, count), self.inner, scaling), sizes | extra
        threads = sizing.threads_for(math.prod(shape) // sizing.isa.lanes)
        return [Call(kernel, self.pointers, self.numbers | sizes, math.prod(shape[:first]), 0, threads)]


def _mean_scaling(op: ops.Reduce, divisor: int) -> tuple[Scaling, Numbers]:
    """In forms that hold for any count, since the count may change from run to run."""
    if not uses_fixed_point(op):
        return Scaling("float", careful=True), {"sum_factor": float_bits(float(parameters.mean_factor(op, divisor)))}
    mantissa, exponent = map(int, parameters.mean_multiplier(op, divisor))
    return Scaling("double"), {"sum_left": max(exponent, 0), "sum_mantissa": mantissa, "sum_right": max(-exponent, 0)}


@lowers(ops.ArgReduce)
def lower_arg_reduce(op: ops.ArgReduce, context: Context) -> Lowered:
    source, index, known = context.stored(op.input), Type.of(op.output.dtype), context.known(op.input)
    if index.bits < 32 or (source.kind == "f" and source != F32):
        return Declined(f"no kernel computes it from {op.input.dtype} to {op.output.dtype}")
    row = known[op.axis] if all(size == 1 for size in known[op.axis + 1 :]) and source.bits <= 16 else None
    kernel = ArgReduce(
        source, index, op.function == "max", op.last, row if row and row <= ArgReduce.MOST_IN_VECTORS else None
    )
    return _Indexed(op, kernel, context.ends(op))


@dataclass(frozen=True)
class _Indexed:
    op: ops.ArgReduce
    kernel: ArgReduce
    pointers: dict[str, Place]

    def calls(self, sizing: Sizing) -> list[Call]:
        shape, axis = sizing.shapes[self.op.input], self.op.axis
        numbers = {"count": shape[axis], "inner": math.prod(shape[axis + 1 :])}
        threads = sizing.threads_for(math.prod(shape) // (4 if self.kernel.row else 1))
        return [Call(self.kernel, self.pointers, numbers, math.prod(shape) // shape[axis], 0, threads)]


@lowers(ops.Softmax)
def lower_softmax(op: ops.Softmax, context: Context) -> Lowered:
    known = context.known(op.input)
    if op.log or op.beta < 0 or op.axis != len(known) - 1 or not (is_quantized(op.input) and is_quantized(op.output)):
        return Declined("the kernel takes a plain softmax of quantised tensors along their last axis")
    source, pointers = context.stored(op.input), context.ends(op)
    output, numbers = context.output(op)
    if known[-1] == 2 and source.bits == 8 and known[:-1] != [1] * len(known[:-1]):
        kernel_of_pairs = TwoClasses(source, Type("u", 2 * output.type.bits))
        return Rows(op.input, kernel_of_pairs, pointers | {"table": context.constant(_pairs(op, context))}, {})
    table: Array
    if not softmax.is_fixed_point_softmax(op):
        kernel, table = Softmax(source, output, "float", known[-1]), parameters.float_softmax_table(op).astype(np.int32)
        numbers["scale"] = float_bits(op.output.q.scale)
    elif source.bits == 8:
        kernel, table = Softmax(source, output, "fixed8", known[-1]), parameters.softmax_table(op).astype(np.int32)
    else:
        scaling, fields = fixed_scaling(softmax.distance_multiplier(op), -65535, 0)
        table, reciprocals = (samples.astype(np.int16) for samples in softmax.tables16())
        kernel, numbers = (
            Softmax(source, output, "fixed16", known[-1], scaling),
            numbers | as_numbers(fields, "distance"),
        )
        pointers["reciprocals"] = context.constant(reciprocals)
    pointers["exponentials"] = context.constant(table)
    return Rows(op.input, kernel, pointers, numbers, scratch_per_cell=4)


def _pairs(op: ops.Softmax, context: Context) -> Array:
    """The stored outputs for two classes, by the first's lead over the second."""
    leads = np.arange(-255, 256)
    rows = np.maximum(np.stack([leads, -leads], axis=1), 0) + np.iinfo(op.input.dtype).min
    shares = evaluate_op(op, [rows.astype(op.input.dtype).reshape(*[1] * (op.axis - 1), -1, 2)])[0]
    return shares if Type.of(shares.dtype) == context.stored(op.output) else shares.view(np.uint8) ^ 0x80
