"""Element-wise operators, with broadcasting."""

from __future__ import annotations

import math

import numpy as np

from snugnet.codegen.kernel import Numbers, float_bits
from snugnet.codegen.kernels import formulas
from snugnet.codegen.kernels.elementwise import OPERANDS
from snugnet.codegen.kernels.epilogue import Output
from snugnet.codegen.kernels.formulas import Arithmetic, Formula, ThroughFloat
from snugnet.codegen.kernels.scaling import as_numbers, fixed_scaling, float_scaling
from snugnet.codegen.language import F32, Type
from snugnet.ir import Op, ops
from snugnet.plan.builder import Builder
from snugnet.plan.fusion import Chain
from snugnet.plan.layers.strided import Mapper, Operand, View
from snugnet.plan.layers.sums import aligned_scalings, centred_reach, lower_sum
from snugnet.plan.steps import Binder, Sizing, Step
from snugnet.plan.tables import Table
from snugnet.reference import parameters
from snugnet.reference.quantization import is_quantized, rescales, uses_fixed_point

Choice = tuple[Formula, Numbers] | None


def lower_elementwise(op: ops.Elementwise, chain: Chain, builder: Builder) -> Binder | None:
    if not isinstance(op, Table) and any(
        value.quant and not value.quant.per_tensor for value in (*op.inputs, op.output)
    ):
        return None
    choice = _binary(op, chain, builder) if isinstance(op, ops.Binary) else _unary(op, builder)
    if choice is None:
        return None
    formula, numbers = choice
    sources, target = [Operand.of(value, builder) for value in op.inputs], Operand.of(chain.output, builder)
    pointers = {}
    if table := op if isinstance(op, Table) else chain.table:
        pointers["table"] = builder.table(table, sources[0].type if table is op else formula.result)
    mapper = Mapper(builder, op.output)
    pattern = _channel_pattern(op, builder) if None not in builder.known(op.output)[1:] else None

    def bind(sizing: Sizing) -> list[Step]:
        shape = sizing.shapes[target.value]
        if all(sizing.shapes[source.value] == shape for source in sources) and pattern is None:
            flat = [View(operand.place, operand.type, (math.prod(shape),), (1,)) for operand in (*sources, target)]
            return mapper.apply(formula, flat[:-1], flat[-1], sizing, numbers, pointers)
        views = [operand.view(sizing) for operand in (*sources, target)]
        parts = [views] if pattern is None else _along_pattern(views, *pattern)
        return [
            step for *own, result in parts for step in mapper.apply(formula, own, result, sizing, numbers, pointers)
        ]

    return bind


def _channel_pattern(op: Op, builder: Builder) -> tuple[int, View] | None:
    """The operand that is a constant for each of a few channels, and that constant repeated to fill whole vectors."""
    vector = 4 * builder.isa.lanes
    for position, value in enumerate(op.inputs):
        data, channels = value.data, builder.known(op.output)[-1:]
        if data is None or len(op.inputs) != 2 or [data.size] != channels or data.shape[-1:] != (data.size,):
            continue
        if 1 < data.size < vector and vector % data.size and op.inputs[1 - position].shape == op.output.shape:
            repeated = np.tile(data.reshape(-1), math.lcm(data.size, vector) // data.size)
            return position, View.dense(builder.constant(repeated), Type.of(data.dtype), repeated.shape)
    return None


def _along_pattern(views: list[View], position: int, pattern: View) -> list[list[View]]:
    """The same work as rows of the pattern's length, and the rest."""
    count, (length,) = math.prod(views[-1].sizes), pattern.sizes
    whole = count - count % length
    flat = [view.reshaped([count]) for view in views]
    rows = [view.cut(0, range(whole)).reshaped([whole // length, length]) for view in flat]
    rest = [view.cut(0, range(whole, count)) for view in flat]
    rows[position], rest[position] = pattern, pattern.cut(0, range(count - whole))
    return [rows, rest]


def _unary(op: Op, builder: Builder) -> Choice:
    source, stored = op.input, builder.stored(op.output)
    if isinstance(op, Table):
        return formulas.Lookup(stored), {}
    if isinstance(op, ops.Quantize) and source.dtype == np.float32 and is_quantized(op.output):
        output, numbers = builder.output(op)
        numbers["scale"] = float_bits(op.output.q.scale)
        return formulas.Quantize(output, False, op.rounding is ops.Rounding.INTEGER), numbers
    if isinstance(op, ops.Dequantize) and source.quant and source.dtype.kind in "iu" and stored == F32:
        if source.dtype.itemsize > 2 and (source.real_zero or source.dtype != np.int32):
            return None
        return formulas.Dequantize(F32), {
            "first_zero_point": builder.zero_point(source),
            "scale": float_bits(source.q.scale),
        }
    if isinstance(op, ops.Cast) and source.dtype.kind in "iub" and stored.bits >= 32:
        return formulas.Cast(stored, Type.of(source.dtype)), {}
    if isinstance(op, ops.Cast) and source.dtype == np.float32 and stored.kind == "i" and stored.bits >= 32:
        return formulas.Cast(stored, F32), {}
    if isinstance(op, ops.Unary) and op.function == "sqrt" and source.dtype == op.output.dtype == np.float32:
        return Arithmetic(F32, "sqrt"), {}
    return None


def _binary(op: ops.Binary, chain: Chain, builder: Builder) -> Choice:
    ends = (*op.inputs, op.output)
    if not all(map(is_quantized, ends)):
        return _plain_binary(op) if {value.dtype for value in ends} == {op.output.dtype} else None
    output, numbers = builder.output(op, stored=builder.stored(chain.output))
    lookup, fixed = chain.table is not None, uses_fixed_point(op)
    if op.function in ("add", "sub"):
        total, extra = lower_sum(op, builder)
        return formulas.Add(output, lookup, total), numbers | extra
    numbers |= {f"{name}_zero_point": builder.zero_point(v) for name, v in zip(OPERANDS, op.inputs, strict=True)}
    if op.function == "mul" or (op.function == "prelu" and fixed):
        return _product(op, output, lookup, numbers)
    if op.function == "squared_difference" and fixed:
        scalings, extra = aligned_scalings(op, OPERANDS)
        return formulas.SquaredDifference(output, lookup, scalings), numbers | extra
    if op.function in ("minimum", "maximum") and not any(rescales(op, value) for value in op.inputs):
        same = {value.dtype for value in ends} == {op.output.dtype}
        return (Arithmetic(output.type, op.function, output.clamp), numbers) if same else None
    if op.function in ThroughFloat.FUNCTIONS and op.rounding is ops.Rounding.FLOAT and not fixed:
        scales = zip(("first_scale", "second_scale", "scale"), ends, strict=True)
        return ThroughFloat(output, lookup, op.function), numbers | {name: float_bits(v.q.scale) for name, v in scales}
    return None


def _product(op: ops.Binary, output: Output, lookup: bool, numbers: Numbers) -> Choice:
    first, second = map(centred_reach, op.inputs)
    reach = first * second
    if reach >= 2**31:
        return None
    if uses_fixed_point(op):
        scaling, fields = fixed_scaling(parameters.product_multiplier(op), -reach, reach)
    else:
        scaling, fields = float_scaling(parameters.product_factor(op), reach)
    numbers |= as_numbers(fields, "product")
    if op.function == "mul":
        return formulas.Multiply(output, lookup, scaling), numbers
    positive, fields = fixed_scaling(parameters.input_multiplier(op), -first, first, negatives=False)
    return formulas.Multiply(output, lookup, scaling, positive), numbers | as_numbers(fields, "positive")


def _plain_binary(op: ops.Binary) -> Choice:
    """The arithmetic on positions and boxes that follows many quantised networks."""
    kind, divisor = Type.of(op.output.dtype), op.inputs[1].data
    if op.activation is not ops.Activation.NONE or kind.bits < 32:
        return None
    if op.function == "floor_div" and (divisor is None or not np.all(divisor > 0)):
        return None
    functions = Arithmetic.FLOATS if kind == F32 else Arithmetic.INTEGERS if kind.kind == "i" else frozenset()
    return (Arithmetic(kind, op.function), {}) if op.function in functions else None
