"""The NPU operations into which Vela breaks each operator."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from snugnet.consumers.vela.patterns import MAX_STRIDE, VARIABLE_ACCESSES, absorbed_pad, is_unpadded, variable_data
from snugnet.ir import Op, Value, ops
from snugnet.ir.orders import simplest_transposition
from snugnet.passes.legalise.emit import is_fixed
from snugnet.passes.pads.geometry import sweeps
from snugnet.targets.ethos_u.cost.residence import Residence, batch_of, box_of
from snugnet.targets.ethos_u.cost.timing import Access, Operation, Unit
from snugnet.targets.ethos_u.hardware import Box
from snugnet.targets.places import as_sized

_SOFTMAX_STEPS = 30
_ZERO_WEIGHT_BYTES = 0.15
_STREAM_BYTES = 48


def has_cost(op: Op) -> bool:
    """Whether `operations_of` knows what Vela makes of the operator."""
    return not isinstance(op, ops.Opaque) or op.kind in VARIABLE_ACCESSES


def operations_of(op: Op, residence: Residence) -> Iterator[Operation]:
    if op.kind in VARIABLE_ACCESSES:
        state = residence.access(variable_data(op))
        yield Operation("pool", state, replace(state, memory=residence.npu.external, bricks=False))
    if op in residence.free or isinstance(op, ops.Opaque | ops.Fill):
        return
    op = as_sized(op)
    for operation in _steps_for_one_image(op, residence):
        yield replace(operation, count=operation.count * (1 if isinstance(op, ops.Transpose) else batch_of(op.output)))


def _steps_for_one_image(op: Op, residence: Residence) -> Iterator[Operation]:
    source, result = residence.access(op.input), residence.access(op.output)
    match op:
        case ops.Conv() | ops.Pool():
            yield from _window_steps(op, residence)
        case ops.ConvTranspose():
            yield from _transposed_steps(op, source, result, residence)
        case ops.FullyConnected():
            rows = result.box[0] * result.box[1]
            source = replace(source, box=(1, rows, op.weights.sizes[-1]))
            yield Operation(
                "conv", source, replace(result, box=(1, rows, result.box[2])), weight_bytes=_encoded(op.weights)
            )
        case ops.Transpose():
            yield from _transposition_steps(op.input.sizes, op.order, source, result, residence)
        case ops.Pad():
            yield from _pad_steps(op, source, result, residence)
        case ops.Concat() | ops.Stack():
            for part in op.inputs:
                if not (isinstance(op, ops.Concat) and residence.is_written_in_place(part, op)):
                    yield Operation("pool", residence.access(part), replace(result, box=box_of(part)))
        case ops.Gather():
            yield Operation("gather", source, result)
        case ops.ArgReduce():
            # The channels become the width of a pool over an image of depth 1.
            rows, depth = source.box[0] * source.box[1], source.box[2]
            yield Operation(
                "pool", replace(source, box=(rows, depth, 1)), replace(result, box=(rows, 1, 1)), (1, depth)
            )
        case ops.Reduce():
            cells = max(math.prod(source.box) // math.prod(result.box), 1)
            width = source.box[1] if cells % source.box[1] == 0 else cells
            yield Operation("depthwise", source, result, (cells // width, width), weight_bytes=_STREAM_BYTES)
        case ops.Softmax():
            yield Operation("elementwise", source, result, count=_SOFTMAX_STEPS)
        case ops.Binary():
            chained = residence.npu.keeps_accumulators and any(_can_chain(value, residence) for value in op.inputs)
            if not chained:
                yield Operation("add" if op.function in ("add", "sub") else "elementwise", source, result)
        case ops.Unary() if _can_chain(op.input, residence):
            pass
        case ops.Resize() if residence.npu.keeps_accumulators:
            yield Operation("elementwise", replace(source, box=result.box), result)
        case _:
            for value in op.outputs:
                yield Operation("pool", replace(source, box=box_of(value)), residence.access(value))


def _can_chain(value: Value, residence: Residence) -> bool:
    """Whether its reader can be part of the operation that makes it."""
    maker = value.producer
    return maker in residence.on_npu and isinstance(maker, ops.Windowed | ops.Elementwise) and len(value.uses) == 1


def _encoded(weights: Value, parts: int = 1) -> int:
    """The bytes of one of `parts` equal weight streams. A run of zeros takes little room."""
    if weights.data is None or weights.quant is None:
        return _STREAM_BYTES
    dense = np.count_nonzero(weights.data != weights.quant.zero_points[0])
    return int((dense + _ZERO_WEIGHT_BYTES * (weights.data.size - dense)) / parts) + _STREAM_BYTES


def _pair(sizes: tuple[int, ...]) -> tuple[int, int]:
    return (1, *sizes)[-2], sizes[-1]


def _with_depth(access: Access, depth: int) -> Access:
    return replace(access, box=(*access.box[:2], depth))


def _window_steps(op: ops.Conv | ops.Pool, residence: Residence) -> Iterator[Operation]:
    pad = absorbed_pad(op)
    source, result = residence.access(pad.input if pad else op.input), residence.access(op.output)
    unit: Unit = "pool" if isinstance(op, ops.Pool) else "depthwise" if op.is_depthwise and op.groups > 1 else "conv"
    # The hardware dilates by 2 at most. Vela makes the rest of zero weights.
    gaps = tuple(2 - gap % 2 for gap in op.dilations)
    kernel = tuple((span - 1) // gap + 1 for span, gap in zip(op.spans, gaps, strict=True))
    operation = Operation(unit, source, result, _pair(kernel), _pair(op.strides), _pair(gaps))
    after: list[Operation] = []
    if isinstance(op, ops.Conv):
        parts = op.filter_shape[0] // op.groups if unit == "depthwise" else op.groups
        operation = replace(operation, weight_bytes=_encoded(op.weights, parts))
        if parts > 1:
            source = source if unit == "depthwise" else _with_depth(source, op.filter_shape[-1])
            part = replace(_with_depth(result, op.filter_shape[0] // parts), bricks=False)
            operation = replace(operation, source=source, result=part, count=parts)
            if unit == "depthwise":
                after += _transposition_steps((parts, *part.box), (1, 2, 3, 0), part, result, residence)
    if max(op.strides) > MAX_STRIDE:
        unrolls = unit != "depthwise" and not pad and is_unpadded(op) and max(op.dilations) == 1
        operation = _with_small_stride(operation, unrolls, _taps_on_input(op))
    if operation.count > 1 and not after and op.activation is not ops.Activation.NONE:
        after.append(Operation("pool", result, result))
    yield from (operation, *after)


def _taps_on_input(op: ops.Conv | ops.Pool) -> int:
    """The kernel's taps, less those that only ever meet padding."""
    pad, taps = absorbed_pad(op), 1
    if not is_fixed(op) or (pad and not is_fixed(pad)):
        return math.prod(op.kernel)
    shape, pads = (pad.input.shape, op.split(pad.widths)[1]) if pad else (op.input.shape, op.pads_for(op.input.shape))
    for sweep, count in zip(sweeps(op, shape, pads or ()), op.split(op.output.sizes)[1], strict=True):
        assert isinstance(sweep.size, int)
        firsts = np.arange(sweep.taps) * sweep.dilation - sweep.before
        taps *= int(np.count_nonzero((firsts < sweep.size) & (firsts + (count - 1) * sweep.stride >= 0)))
    return taps


def _with_small_stride(operation: Operation, unrolls: bool, taps: int) -> Operation:
    """One operation for each output position, or else for each of `taps`."""
    height, width, depth = operation.result.box
    if all(
        stride <= MAX_STRIDE * gap or size == 1
        for stride, gap, size in zip(operation.stride, operation.dilation, (height, width), strict=True)
    ):
        return replace(operation, stride=(min(operation.stride[0], 2), min(operation.stride[1], 2)))
    if unrolls:
        source = replace(operation.source, box=(*operation.kernel, operation.source.box[2]))
        result = replace(operation.result, box=(1, 1, depth))
        return replace(operation, source=source, result=result, stride=(1, 1), count=operation.count * height * width)
    weight_bytes = operation.weight_bytes and operation.weight_bytes // math.prod(operation.kernel) + _STREAM_BYTES
    return Operation(
        operation.unit, operation.source, operation.result, weight_bytes=weight_bytes, count=operation.count * taps
    )


def _transposed_steps(
    op: ops.ConvTranspose, source: Access, result: Access, residence: Residence
) -> Iterator[Operation]:
    """The NPU spreads the input out by 2 itself. For more, each phase of the output is a convolution."""
    if max(op.strides) <= 2 and not residence.npu.keeps_accumulators:
        yield Operation("conv", source, result, _pair(op.kernel), weight_bytes=_encoded(op.weights))
        return
    phases = math.prod(map(min, op.strides, op.kernel))
    kernel = _pair(tuple(max(taps // stride, 1) for taps, stride in zip(op.kernel, op.strides, strict=True)))
    yield Operation(
        "conv", source, replace(result, bricks=False), kernel, weight_bytes=_encoded(op.weights, phases), count=phases
    )


def _pad_steps(op: ops.Pad, source: Access, result: Access, residence: Residence) -> Iterator[Operation]:
    yield Operation("pool", source, replace(result, box=source.box))
    for axis, widths in enumerate(((0, 0), (0, 0), *op.widths)[-3:]):
        for width in widths:
            if width > 0:
                height, columns, depth = (width if each == axis else size for each, size in enumerate(result.box))
                border = replace(result, box=(height, columns, depth))
                fill = replace(border, memory=residence.npu.external, bricks=False) if op.mode == "constant" else border
                yield Operation("pool", fill, border)


def _transposition_steps(
    sizes: tuple[int, ...], order: tuple[int, ...], source: Access, result: Access, residence: Residence
) -> Iterator[Operation]:
    swaps = list(_swaps(sizes, order, residence.npu.keeps_accumulators))
    between = replace(
        source, memory=result.memory if result.memory is source.memory else residence.npu.sram, bricks=False
    )
    if math.prod(sizes) > (residence.npu.cache_bytes or math.inf) / 2:
        between = replace(between, memory=residence.npu.external)
    for number, (box, turn) in enumerate(swaps, 1):
        given, made = source if number == 1 else between, result if number == len(swaps) else between
        turned = box[turn[0]], box[turn[1]], box[turn[2]]
        yield Operation("transpose", replace(given, box=box), replace(made, box=turned))


_Swap = tuple[Box, tuple[int, int, int]]


def _swaps(sizes: tuple[int, ...], order: tuple[int, ...], any_order: bool) -> Iterator[_Swap]:
    """Transpositions of three axes that add up to this one. Vela sorts the axes by swapping pairs."""
    wide = [axis for axis, size in enumerate(sizes) if size > 1]
    if len(simplest_transposition(sizes, order)[1]) <= 1:
        return
    shape, wanted = [sizes[axis] for axis in wide], [wide.index(axis) for axis in order if axis in wide]
    if len(shape) <= 3:
        ones = 3 - len(shape)
        shape, wanted = [1] * ones + shape, [*range(ones), *(axis + ones for axis in wanted)]
        if any_order:
            yield (shape[0], shape[1], shape[2]), (wanted[0], wanted[1], wanted[2])
            return
    axes = list(range(len(shape)))
    for place, axis in enumerate(wanted):
        if (found := axes.index(axis)) != place:
            yield from _swap(shape, place, found)
            axes[place], axes[found] = axes[found], axes[place]
            shape[place], shape[found] = shape[found], shape[place]


def _swap(shape: list[int], first: int, second: int) -> Iterator[_Swap]:
    """An axis that is at neither end travels there and back."""

    def around(sizes: list[int], axis: int) -> Box:
        return math.prod(sizes[:axis]), sizes[axis], math.prod(sizes[axis + 1 :])

    last = len(shape) - 1
    if (first, second) == (0, 1):
        yield around(shape, 1), (1, 0, 2)
    elif (first, second) == (last - 1, last):
        yield around(shape, first), (0, 2, 1)
    elif first > 0:
        yield around(shape, first), (1, 0, 2)
        yield from _swap([shape[first], *shape[:first], *shape[first + 1 :]], 0, second)
        yield (shape[second], math.prod(shape[:first]), math.prod(shape[first:]) // shape[second]), (1, 0, 2)
    elif second < last:
        outer, size, inner = around(shape, second)
        yield (outer, size, inner), (0, 2, 1)
        yield (shape[0], outer * inner // shape[0], size), (2, 1, 0)
        yield (outer * size // shape[0], inner, shape[0]), (0, 2, 1)
    else:
        yield (shape[0], math.prod(shape[1:-1]), shape[-1]), (2, 1, 0)
