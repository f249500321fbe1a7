"""Element-wise operators, with broadcasting."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from snugnet.codegen.kernel import Numbers, float_bits
from snugnet.codegen.kernels import formulas
from snugnet.codegen.kernels.elementwise import OPERANDS
from snugnet.codegen.kernels.epilogue import Output
from snugnet.codegen.kernels.formulas import Arithmetic, Formula, ThroughFloat
from snugnet.codegen.kernels.relations import RELATIONS, Choose, Negate, Quotient, Relation
from snugnet.codegen.kernels.scaling import as_numbers, fixed_scaling, float_scaling, floor_scaling
from snugnet.codegen.language import F32, Type
from snugnet.ir import Op, is_quantized, ops
from snugnet.passes.engine import Declined
from snugnet.plan.calls import Call, Place, Sizing
from snugnet.plan.context import Context
from snugnet.plan.fusion import Chain
from snugnet.plan.layers.strided import Located, Mapper, View
from snugnet.plan.layers.sums import aligned_scalings, centred_reach, is_worth_flooring, lower_sum, output_steps
from snugnet.plan.lowering import Lowered, lowers
from snugnet.plan.tables import Table
from snugnet.reference import parameters
from snugnet.reference.fixed_point import quantize_multiplier
from snugnet.reference.quantization import rescales, uses_fixed_point

Choice = tuple[Formula, Numbers] | None


@lowers(ops.Elementwise)
def lower_elementwise(op: ops.Elementwise, context: Context) -> Lowered:
    chain = context.chain(op)
    if not isinstance(op, Table) and any(
        value.quant and not value.quant.per_tensor for value in (*op.inputs, op.output)
    ):
        return Declined("a tensor has a scale for each channel")
    choice = _binary(op, chain, context) if isinstance(op, ops.Binary) else _unary(op, context)
    if choice is None:
        return Declined(f"no kernel computes it from {op.input.dtype} to {op.output.dtype}")
    formula, numbers = choice
    sources, target = [Located.of(value, context) for value in op.inputs], Located.of(chain.output, context)
    pointers = {}
    if table := op if isinstance(op, Table) and isinstance(formula, formulas.Lookup) else chain.table:
        pointers["table"] = context.table(table, sources[0].type if table is op else formula.result)
    mapper = Mapper(context, op.output)
    pattern = _channel_pattern(op, context) if None not in context.known(op.output)[1:] else None
    return _Mapped(formula, sources, target, mapper, numbers, pointers, pattern)


@dataclass(frozen=True)
class _Mapped:
    formula: Formula
    sources: list[Located]
    target: Located
    mapper: Mapper
    numbers: Numbers
    pointers: dict[str, Place]
    pattern: tuple[int, View] | None

    def calls(self, sizing: Sizing) -> list[Call]:
        tensors, shape = (*self.sources, self.target), sizing.shapes[self.target.value]
        if self.pattern is not None:
            parts = _along_pattern([each.view(sizing) for each in tensors], *self.pattern)
        elif all(sizing.shapes[source.value] == shape for source in self.sources):
            parts = [[View(each.place, each.type, (math.prod(shape),), (1,)) for each in tensors]]
        else:
            parts = [[each.view(sizing) for each in tensors]]
        return [
            call
            for *sources, target in parts
            for call in self.mapper.apply(self.formula, sources, target, sizing, self.numbers, self.pointers)
        ]


def _channel_pattern(op: Op, context: Context) -> tuple[int, View] | None:
    """The operand that is a constant for each of a few channels, and that constant repeated to fill whole vectors."""
    vector = 4 * context.isa.lanes
    for position, value in enumerate(op.inputs):
        data, channels = value.data, context.known(op.output)[-1:]
        if data is None or len(op.inputs) != 2 or [data.size] != channels or data.shape[-1:] != (data.size,):
            continue
        if 1 < data.size < vector and vector % data.size and op.inputs[1 - position].shape == op.output.shape:
            repeated = np.tile(data.reshape(-1), math.lcm(data.size, vector) // data.size)
            return position, View.dense(context.constant(repeated), Type.of(data.dtype), repeated.shape)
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


def _unary(op: Op, context: Context) -> Choice:
    source, stored = op.input, context.stored(op.output)
    if isinstance(op, Table):
        index = context.stored(source)
        is_copy = index == stored and context.entries(op, index).tobytes() == bytes(range(256))
        # Only a lookup works in place.
        return (formulas.Copy if is_copy and not context.isa.scarce_memory else formulas.Lookup)(stored), {}
    if isinstance(op, ops.Select) and stored.kind != "f" and not any(rescales(op, value) for value in op.inputs):
        return Choose(stored), {}
    if op.kind == "not":
        return Negate(stored), {}
    if isinstance(op, ops.Quantize) and source.dtype == np.float32 and is_quantized(op.output):
        output, numbers = context.output(op)
        numbers["scale"] = float_bits(op.output.q.scale)
        return formulas.Quantize(output, False, op.rounding is ops.Rounding.INTEGER), numbers
    if isinstance(op, ops.Dequantize) and source.quant and source.dtype.kind in "iu" and stored == F32:
        if source.dtype.itemsize > 2 and (source.real_zero or source.dtype != np.int32):
            return None
        return formulas.Dequantize(F32), {
            "first_zero_point": context.zero_point(source),
            "scale": float_bits(source.q.scale),
        }
    if isinstance(op, ops.Cast) and source.dtype.kind in "iub" and stored.bits >= 32:
        return formulas.Cast(stored, Type.of(source.dtype)), {}
    if isinstance(op, ops.Cast) and source.dtype == np.float32 and stored.kind == "i" and stored.bits >= 32:
        return formulas.Cast(stored, F32), {}
    return None


def _binary(op: ops.Binary, chain: Chain, context: Context) -> Choice:
    ends = (*op.inputs, op.output)
    if op.function in RELATIONS:
        return _relation(op, context)
    if not all(map(is_quantized, ends)):
        return _plain_binary(op) if {value.dtype for value in ends} == {op.output.dtype} else None
    output, numbers = context.output(op, stored=context.stored(chain.output))
    lookup, fixed = chain.table is not None, uses_fixed_point(op)
    if op.function in ("add", "sub"):
        total, extra = lower_sum(op, context)
        return formulas.Add(output, lookup, total), numbers | extra
    numbers |= {f"{name}_zero_point": context.zero_point(v) for name, v in zip(OPERANDS, op.inputs, strict=False)}
    if op.function == "mul" or (op.function == "prelu" and fixed):
        return _product(op, output, lookup, numbers, context)
    if op.function == "squared_difference" and fixed:
        scalings, extra = aligned_scalings(op, OPERANDS[:2])
        return formulas.SquaredDifference(output, lookup, scalings), numbers | extra
    if op.function in ("minimum", "maximum") and not any(rescales(op, value) for value in op.inputs):
        same = {value.dtype for value in ends} == {op.output.dtype}
        return (Arithmetic(output.type, op.function, output.clamp), numbers) if same else None
    if op.function == "div" and fixed:
        dividend, divisor, result = (np.float64(value.q.scale) for value in ends)
        with np.errstate(all="ignore"):
            mantissa, exponent = map(int, quantize_multiplier(dividend / (divisor * result)))
        return Quotient(output, lookup), numbers | {"mantissa": mantissa, "exponent": exponent}
    if op.function in ThroughFloat.FUNCTIONS and op.rounding is ops.Rounding.FLOAT and not fixed:
        scales = zip(("first_scale", "second_scale", "scale"), ends, strict=True)
        return ThroughFloat(output, lookup, op.function), numbers | {name: float_bits(v.q.scale) for name, v in scales}
    return None


def _relation(op: ops.Binary, context: Context) -> Choice:
    if op.input.dtype.kind == "f":
        return None
    if not any(map(is_quantized, op.inputs)):
        return Relation(op.function, Type.of(op.input.dtype)), {}
    if not all(map(is_quantized, op.inputs)):
        return None
    numbers: Numbers = {}
    for name, value in zip(OPERANDS, op.inputs, strict=False):
        mantissa, exponent = map(int, quantize_multiplier(value.q.scale))
        fields = {"zero_point": context.zero_point(value), "scale": float_bits(value.q.scale), "mantissa": mantissa}
        fields |= {"left": max(exponent, 0), "right": max(-exponent, 0)}
        numbers |= {f"{name}_{field}": number for field, number in fields.items()}
    is_fixed = op.rounding is ops.Rounding.INTEGER and op.input.dtype.itemsize == 1
    return Relation(op.function, "fixed" if is_fixed else "real"), numbers


def _product(op: ops.Binary, output: Output, lookup: bool, numbers: Numbers, context: Context) -> Choice:
    first, second = map(centred_reach, op.inputs)
    reach = first * second
    if reach >= 2**31:
        return None
    if uses_fixed_point(op):
        multiplier = parameters.product_multiplier(op)
        floored = floor_scaling(multiplier, -reach, reach, output_steps(op)) if is_worth_flooring(op, context) else None
        scaling, fields = floored or fixed_scaling(multiplier, -reach, reach)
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
    divides = op.function in Arithmetic.DIVISIONS and divisor is not None and np.all(divisor > 0)
    is_known = divides or op.function in Arithmetic.INTEGERS
    return (Arithmetic(kind, op.function), {}) if kind.kind == "i" and is_known else None
