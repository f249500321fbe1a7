"""Pools, reductions and softmax."""

from __future__ import annotations

import math

import numpy as np

from snugnet.codegen.kernel import Numbers, float_bits
from snugnet.codegen.kernels.epilogue import Output
from snugnet.codegen.kernels.pooling import Average, Pool, sum_type
from snugnet.codegen.kernels.reduction import ArgReduce, Reduce
from snugnet.codegen.kernels.scaling import Scaling, as_numbers, fixed_scaling
from snugnet.codegen.kernels.softmax import Softmax
from snugnet.codegen.language import F32, F64, Type
from snugnet.ir import Array, Op, ops
from snugnet.plan.builder import Builder
from snugnet.plan.layers.windows import extent_of, in_3d, window_of
from snugnet.plan.steps import Binder, Place, Sizing, Step
from snugnet.reference import parameters, softmax
from snugnet.reference.quantization import is_quantized, rescales, uses_fixed_point


def _ends(op: Op, builder: Builder) -> dict[str, Place]:
    return {"input": builder.place(op.input), "output": builder.place(op.output)}


def _is_narrow(op: Op) -> bool:
    return all(end.dtype.kind in "iu" and end.dtype.itemsize <= 2 for end in (op.input, op.output))


def lower_pool(op: ops.Pool, builder: Builder) -> Binder | None:
    if not _is_narrow(op) or not op.channels_last or len(op.window) > 3 or op.input.dtype != op.output.dtype:
        return None
    source, cells, channels = builder.stored(op.input), math.prod(op.window), builder.channels(op.input)
    in_float = is_quantized(op.input) and (rescales(op, op.input) or not uses_fixed_point(op))
    average = None
    if isinstance(op, ops.AveragePool):
        quick = builder.isa.lanes > 1 and builder.isa.vector_floats and source.bits == 8 and cells <= 2**15
        average = Average("float" if in_float else "quick" if quick else "integer")
    elif rescales(op, op.input):
        return None
    output, numbers = builder.output(op, centred=in_float)
    numbers |= {"input_zero_point": builder.zero_point(op.input), "input_offset": builder.number(op.input, 0)}
    if in_float:
        numbers |= {"input_scale": float_bits(op.input.q.scale), "output_scale": float_bits(op.output.q.scale)}
    pointers, total = _ends(op, builder), sum_type(source, cells)
    kernel = Pool(source, output, channels, window_of(op), op.count_pads, average, total)

    def bind(sizing: Sizing) -> list[Step]:
        shape = sizing.shapes[op.input]
        after = in_3d([pad for _, pad in op.pads_for(shape) or ()], 0)
        work = math.prod(sizing.shapes[op.output]) * cells // min(channels, builder.isa.lanes * (1 if average else 4))
        return [
            Step.of(kernel, pointers, numbers, kernel.launch(extent_of(op, sizing), after), sizing.threads_for(work))
        ]

    return bind


def lower_reduce(op: ops.Reduce, builder: Builder) -> Binder | None:
    axes = sorted(op.axes) or [op.input.type.rank or 0]
    first, stop = axes[0], axes[-1] + 1
    if op.function == "prod" or stop - first > len(axes):
        return None
    source, pointers = builder.stored(op.input), _ends(op, builder)
    known = builder.known(op.input)
    inner = None if None in known[stop:] else math.prod(size or 0 for size in known[stop:])
    picks = op.function in ("max", "min")
    if source == F32 and not picks:
        output: Output = Output(F32, False, False)
        numbers: Numbers = {}
    elif _is_narrow(op) and (
        op.input.dtype == op.output.dtype if picks else is_quantized(op.input) and is_quantized(op.output)
    ):
        output, numbers = builder.output(op)
        numbers["input_zero_point"] = builder.zero_point(op.input)
    else:
        return None

    def bind(sizing: Sizing) -> list[Step]:
        shape = sizing.shapes[op.input]
        count = math.prod(shape[first:stop])
        if not count:
            op.fail("it reduces an empty axis")
        divisor = count if op.function == "mean" else 1
        sizes = {"count": count, "inner": math.prod(shape[stop:]), "divisor": divisor}
        if source == F32:
            kernel = Reduce(source, output, F64, inner, "divide")
        elif picks:
            kernel = Reduce(source, output, source, inner, "max" if op.function == "max" else "min")
        else:
            scaling, extra = _mean_scaling(op, divisor)
            kernel, sizes = Reduce(source, output, sum_type(source, count), inner, scaling), sizes | extra
        threads = sizing.threads_for(math.prod(shape) // builder.isa.lanes)
        return [Step(kernel, pointers, numbers | sizes, math.prod(shape[:first]), 0, threads)]

    return bind


def _mean_scaling(op: ops.Reduce, divisor: int) -> tuple[Scaling, Numbers]:
    """In forms that hold for any count, since the count may change from run to run."""
    if not uses_fixed_point(op):
        return Scaling("float", careful=True), {"sum_factor": float_bits(float(parameters.mean_factor(op, divisor)))}
    mantissa, exponent = map(int, parameters.mean_multiplier(op, divisor))
    return Scaling("double"), {"sum_left": max(exponent, 0), "sum_mantissa": mantissa, "sum_right": max(-exponent, 0)}


def lower_arg_reduce(op: ops.ArgReduce, builder: Builder) -> Binder | None:
    source, index, known = builder.stored(op.input), Type.of(op.output.dtype), builder.known(op.input)
    if index.bits < 32 or (source.kind == "f" and source != F32):
        return None
    row = known[op.axis] if all(size == 1 for size in known[op.axis + 1 :]) and source.bits <= 16 else None
    kernel = ArgReduce(
        source, index, op.function == "max", op.last, row if row and row <= ArgReduce.MOST_IN_VECTORS else None
    )
    pointers = _ends(op, builder)

    def bind(sizing: Sizing) -> list[Step]:
        shape = sizing.shapes[op.input]
        numbers = {"count": shape[op.axis], "inner": math.prod(shape[op.axis + 1 :])}
        threads = sizing.threads_for(math.prod(shape) // (4 if kernel.row else 1))
        return [Step(kernel, pointers, numbers, math.prod(shape) // shape[op.axis], 0, threads)]

    return bind


def lower_softmax(op: ops.Softmax, builder: Builder) -> Binder | None:
    known = builder.known(op.input)
    if op.log or op.beta < 0 or op.axis != len(known) - 1 or not (is_quantized(op.input) and is_quantized(op.output)):
        return None
    source, pointers = builder.stored(op.input), _ends(op, builder)
    output, numbers = builder.output(op)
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
        pointers["reciprocals"] = builder.constant(reciprocals)
    pointers["exponentials"] = builder.constant(table)

    def bind(sizing: Sizing) -> list[Step]:
        *outer, count = sizing.shapes[op.input]
        rows = math.prod(outer)
        return [
            Step(
                kernel,
                pointers,
                numbers | {"count": count},
                rows,
                4 * count,
                sizing.threads_for(rows * (30 + 2 * count)),
            )
        ]

    return bind
