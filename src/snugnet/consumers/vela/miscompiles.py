"""The operators for which Vela 5.2 writes wrong code without a word. Each was seen in the emulator."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from snugnet.consumers.flaws import Flaw, flaw
from snugnet.consumers.vela.patterns import (
    MAX_STRIDE,
    absorbed_pad,
    has_depth_multiplier,
    is_unpadded,
    space_to_batch_ends,
)
from snugnet.ir import Op, Value, is_quantized, ops
from snugnet.ir.ops.base import known_product
from snugnet.reference.resize import nearest_sources

_WRONG = "Vela writes wrong code, with no warning"


@flaw(ops.Pad)
def _mirror_pad(op: ops.Pad) -> str | None:
    is_wrong = op.mode != "constant" and any(map(any, (*op.widths[:-3], op.widths[-1])))
    return f"{_WRONG}, for a mirror pad on the channels or the batch" if is_wrong else None


@flaw(ops.Conv)
def _space_to_batch(op: ops.Conv) -> str | None:
    ends = space_to_batch_ends(op)
    is_wrong = ends and not _is_centred(op, *ends)
    return f"{_WRONG}: it ignores the pads of the space-to-batch around it" if is_wrong else None


@flaw(ops.Conv, ops.Pool)
def _padded_batch(op: ops.Windowed) -> str | None:
    is_wrong = known_product((op.input.shape or ())[:1]) > 1 and _pads_a_part(op)
    return f"{_WRONG}, for a batch where a padded window reads a slice or a group of channels" if is_wrong else None


@flaw(ops.Conv, ops.Pool)
def _padded_long_stride(op: ops.Windowed) -> str | None:
    is_wrong = max(op.strides) > MAX_STRIDE and _pads_a_part(op)
    return f"{_WRONG}, where a padded window with a long stride reads a slice or a group" if is_wrong else None


@flaw(ops.Conv, ops.Pool)
def _padded_strided_slice(op: ops.Windowed) -> str | None:
    is_wrong = _is_strided((absorbed_pad(op) or op).input) and _pads_a_part(op)
    return f"{_WRONG}, where a padded window reads a strided slice" if is_wrong else None


@flaw(ops.Slice)
def _strided_operand(op: ops.Slice) -> str | None:
    is_wrong = _is_strided(op.output) and any(
        isinstance(reader, ops.Binary) and len(set(reader.inputs)) > 1 for reader in op.output.uses
    )
    return f"{_WRONG}: it broadcasts the other operand of what reads this strided slice" if is_wrong else None


def _is_strided(value: Value) -> bool:
    maker = _maker(value)
    return isinstance(maker, ops.Slice) and any(step != 1 for _, _, step in maker.ranges)


@flaw(ops.ConvTranspose)
def _transposed_slice(op: ops.ConvTranspose) -> str | None:
    is_wrong = isinstance(_maker(op.input), ops.Slice | ops.Split)
    return f"{_WRONG}, where a transposed convolution reads a slice" if is_wrong else None


def _pads_a_part(op: ops.Windowed) -> bool:
    pad = absorbed_pad(op)
    if pad is None and is_unpadded(op):
        return False
    is_grouped = isinstance(op, ops.Conv) and op.kind == "conv" and op.groups > 1
    return is_grouped or isinstance(_maker((pad or op).input), ops.Slice | ops.Split)


def _maker(value: Value) -> Op | None:
    """Vela sees through reshapes."""
    while isinstance(value.producer, ops.View | ops.Identity):
        value = value.producer.input
    return value.producer


@flaw(ops.Reduce)
def _dropped_axes(op: ops.Reduce) -> str | None:
    """It takes the output's shape as given, and so is right only if the axes that go are the leading ones."""
    if op.function not in ("max", "min") or op.keep_dims or op.input.shape is None or op.output.shape is None:
        return None
    kept = tuple(1 if axis in op.axes else size for axis, size in enumerate(op.input.shape))
    is_wrong = kept != (1,) * len(op.axes) + op.output.shape
    return f"{_WRONG}, for a maximum or a minimum along an inner axis that it then drops" if is_wrong else None


@flaw(ops.Reduce)
def _sum_of_axes(op: ops.Reduce) -> str | None:
    return f"{_WRONG}: it sums along only one of the axes" if op.function == "sum" and len(op.axes) > 1 else None


@flaw(ops.Quantize)
def _two_changes_of_type(op: ops.Quantize) -> str | None:
    first = _maker(op.input)
    if not isinstance(first, ops.Quantize) or not (is_quantized(first.input) and is_quantized(op.input)):
        return None
    only_shifts = first.input.q.scales == op.input.q.scales and op.input.dtype.itemsize == 1
    is_wrong = only_shifts and op.input.q.zero_points == (0,) and op.input.dtype != op.output.dtype
    return f"{_WRONG}: it merges two quantises, and clamps to the type between them" if is_wrong else None


@flaw(ops.Unary)
def _function(op: ops.Unary) -> str | None:
    if not (is_quantized(op.input) and is_quantized(op.output)):
        return None
    given, made = op.input.q, op.output.q
    if op.function == "neg" and given.scales != made.scales:
        return f"{_WRONG}: it ignores the scales of a negation"
    if op.function == "relu6" and given != made:
        return "Vela rescales in this ReLU6, where TFLite Micro does not"
    if op.function == "exp" and op.input.dtype.itemsize == 1:
        greatest = (np.iinfo(op.input.dtype).max - given.zero_point) * given.scale
        if greatest > math.log(made.scale * (1 << 30)):
            return f"{_WRONG}: its table for this exponential overflows, and gives the lowest value"
    return None


@flaw(ops.Transpose)
def _unsigned_transpose(op: ops.Transpose) -> str | None:
    wide = [axis for axis in op.order if op.input.shape is None or op.input.shape[axis] != 1]
    is_wrong = op.input.dtype == np.uint8 and wide != sorted(wide)
    return f"{_WRONG}: it clamps a uint8 transpose to 127" if is_wrong else None


@flaw(ops.Conv)
def _padded_depth_multiplier(op: ops.Conv) -> str | None:
    pads = [reader for reader in op.output.uses if isinstance(reader, ops.Pad)]
    is_wrong = has_depth_multiplier(op) and any(
        absorbed_pad(each) is not pad for pad in pads for each in pad.output.uses or [pad]
    )
    return f"{_WRONG}, where a pad follows a layer with a depth multiplier" if is_wrong else None


@flaw(ops.Unary)
def _table_after_transpose(op: ops.Unary) -> str | None:
    is_table = op.input.dtype.itemsize == 1 and op.function not in ("relu", "relu6", "relu_n1_to_1", "abs", "neg")
    is_wrong = is_table and isinstance(_maker(op.input), ops.Transpose)
    return f"{_WRONG}: after a transpose it puts this function's table beyond the NPU's RAM" if is_wrong else None


@flaw(ops.Conv)
def _unsigned_depth_multiplier(op: ops.Conv) -> str | None:
    is_wrong = has_depth_multiplier(op) and op.output.dtype == np.uint8 and op.activation is not ops.Activation.NONE
    return f"{_WRONG}: after a uint8 layer with a depth multiplier, it clamps as if in int8" if is_wrong else None


@flaw(ops.Binary)
def _division(op: ops.Binary) -> str | None:
    is_wrong = op.function == "div" and is_quantized(op.output)
    return f"{_WRONG}: it divides the stored values, and ignores their quantisation" if is_wrong else None


@flaw(ops.Resize)
def _nearest_cells(op: ops.Resize) -> str | None:
    if op.mode != "nearest" or op.coordinates == "align_corners" or not op.input.type.is_static:
        return None
    for axis, (size, count) in enumerate(zip(op.split(op.input.sizes)[1], op.split(op.output.sizes)[1], strict=True)):
        centres = np.minimum((2 * np.arange(count) + 1) * size // (2 * count), size - 1)
        if not np.array_equal(nearest_sources(op, axis, size, count), centres):
            return f"{_WRONG}: it picks the nearest cells by their exact centres, whatever the model says"
    return None


@flaw(ops.ConvTranspose)
def _shifted_phases(op: ops.ConvTranspose) -> str | None:
    is_shifted = any(
        (isinstance(reader, ops.Concat) and reader.axis in (1, 2))
        or (isinstance(reader, ops.Pad) and any(before for before, _ in reader.widths[1:3]))
        for reader in op.output.uses
    )
    is_wrong = max(op.strides) > 1 and is_shifted
    return f"{_WRONG}: it writes this into the corner of the pad or concatenation that follows" if is_wrong else None


_EVERYWHERE: tuple[Flaw[Any], ...] = (
    _mirror_pad,
    _space_to_batch,
    _padded_batch,
    _padded_strided_slice,
    _transposed_slice,
    _padded_depth_multiplier,
    _dropped_axes,
    _sum_of_axes,
    _two_changes_of_type,
    _function,
)
_BEFORE_U85 = (*_EVERYWHERE, _strided_operand, _unsigned_transpose, _unsigned_depth_multiplier)
_ON_U85 = (*_EVERYWHERE, _padded_long_stride, _division, _nearest_cells, _shifted_phases)


def miscompiles(op: Op, accelerator: str) -> Iterator[str]:
    flaws = _ON_U85 if accelerator.startswith("ethos-u85") else _BEFORE_U85
    smallest = [_table_after_transpose] if accelerator in ("ethos-u55-32", "ethos-u55-64") else []
    return filter(None, (check(op) for check in (*flaws, *smallest)))


def _is_centred(conv: ops.Conv, first: Op, last: Op) -> bool:
    """Whether the windows start where Vela puts them, which is with half of all the padding in front."""
    assert isinstance(first, ops.SpaceToBatch) and isinstance(last, ops.BatchToSpace)
    own = conv.pads_for(conv.input.shape)
    if own is None or not (first.input.type.is_static and last.output.type.is_static):
        return True
    # A one-dimensional signal lies along whichever axis the kernel extends on.
    axes = range(2) if len(first.blocks) == 2 else [conv.spans.index(max(conv.spans))]
    for index, axis in enumerate(axes):
        block = first.blocks[index]
        total = last.output.sizes[1 + index] + (conv.spans[axis] - 1) * block - first.input.sizes[1 + index]
        if first.padding[index][0] + own[axis][0] * block - last.crops[index][0] != max(total, 0) // 2:
            return False
    return True
