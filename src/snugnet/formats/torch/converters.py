"""What the converters of PyTorch's operators build with, and the table that holds them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from snugnet.errors import UnsupportedError
from snugnet.ir import Dim, Graph, Op, Quant, Shape, Value, ops
from snugnet.ir.builder import Builder
from snugnet.ir.validation import check_tensor
from snugnet.reference import evaluate_op

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Unknown:
    """A number that depends on the input's size. `dim` is the symbolic size that it equals, if it is one."""

    dim: Dim = None


@dataclass(frozen=True)
class Unavailable:
    """An output that is not imported. It does no harm as long as nothing reads it."""

    what: str


@dataclass(frozen=True, kw_only=True)
class Complex(Unavailable):
    """A complex tensor, as a real one with a last axis of two parts. Only converters that say so can read it."""

    pairs: Value
    what: str = "with a complex tensor, but for its abs, real, imag and view_as_real"


Size: TypeAlias = int | Unknown
Sizes: TypeAlias = int | Sequence[Size]
Term: TypeAlias = Value | float


@dataclass(frozen=True)
class Region:
    """The part of a tensor that a view shows: a range of one axis, or with `squeeze` one index of it."""

    axis: int
    start: int | None
    stop: int | None
    squeeze: bool = False


@dataclass(frozen=True)
class Converter:
    """`function` takes a TorchBuilder and then the arguments of PyTorch's schema.

    A `view` shares its input's memory, unless it `may_copy`, which depends on strides that the graph does not have.
    """

    function: Callable[..., Any]
    view: bool
    may_copy: bool
    takes_complex: bool


CONVERTERS: dict[str, Converter] = {}


def converts(
    names: str, *, view: bool = False, may_copy: bool = False, takes_complex: bool = False
) -> Callable[[F], F]:
    """Register the converter of all overloads of these operators. A name without a namespace is aten's."""

    def register(function: F) -> F:
        for name in names.split():
            CONVERTERS[name if "." in name else f"aten.{name}"] = Converter(function, view, may_copy, takes_complex)
        return function

    return register


def shape_of(value: Value) -> Shape:
    assert value.shape is not None
    return value.shape


def axis_of(value: Value, dim: int, added: int = 0) -> int:
    """PyTorch's `dim` as an axis that counts from 0, in a tensor with `added` more axes than `value`."""
    rank = max(len(shape_of(value)) + added, 1)
    if not -rank <= dim < rank:
        raise UnsupportedError(f"dim {dim} is outside a tensor of rank {rank}")
    return dim % rank


def axes_of(value: Value, dims: int | Sequence[int] | None) -> tuple[int, ...]:
    """The axes that a reduction's `dim` names; None and [] name all."""
    listed = [dims] if isinstance(dims, int) else dims or range(len(shape_of(value)))
    return tuple(sorted(axis_of(value, dim) for dim in listed))


def fixed(size: Size | Dim) -> int:
    if not isinstance(size, int):
        raise UnsupportedError("it needs a size that depends on the input's; give the network a fixed input size")
    return size


def spread(sizes: Sizes, count: int) -> tuple[int, ...]:
    """One number for each of `count` axes, where PyTorch lets one stand for all."""
    listed = tuple(map(fixed, sizes if isinstance(sizes, Sequence) else [sizes]))
    return listed * count if len(listed) == 1 else listed


class TorchBuilder(Builder):
    """Follows PyTorch in its types and its views. Operators on constants are computed at once."""

    def __init__(self) -> None:
        super().__init__(Graph(), "tensor")
        self.regions: dict[Value, Region] = {}

    def _place(self, op: Op, dtype: DTypeLike | None, quant: Quant | None) -> None:
        self.graph.emit(op, self.stem, dtype=dtype, quant=quant)
        op.name = op.output.name
        for value in op.outputs:
            check_tensor(value)
        # A dequantised constant stays, since it is how a graph says that weights are quantised.
        if all(value.data is not None for value in op.inputs) and not isinstance(op, ops.Dequantize):
            for value, data in zip(op.outputs, evaluate_op(op, [value.array for value in op.inputs]), strict=True):
                value.data = data
            self.graph.remove(op)

    def emit_all(self, op: Op) -> list[Value]:
        self.emit(op)
        return op.outputs

    def promote(self, *operands: Term) -> list[Value]:
        """The operands as tensors of the one dtype that PyTorch computes them in."""
        ranked = [_promotion_rank(operand) for operand in operands]
        dtype = max(ranked, key=lambda entry: entry[:-1])[-1]
        return [self.cast(x, dtype) if isinstance(x, Value) else self.constant(x, dtype) for x in operands]

    def part(self, x: Value, region: Region, step: int = 1) -> Value:
        ranges: list[tuple[int | None, int | None, int]] = [(None, None, 1)] * len(shape_of(x))
        ranges[region.axis] = (region.start, region.stop, step)
        part = self.emit(ops.Slice([x], ranges=tuple(ranges), squeeze=(region.axis,) * region.squeeze))
        if step == 1:
            self.regions[part] = region
        return part

    def reshape(self, x: Value, shape: Sequence[Dim], copy_zeros: bool = False) -> Value:
        """To a shape in which −1 is what remains. A symbolic size must stay on its axis, or be all that remains."""
        given = shape_of(x)
        target = [size if isinstance(size, int) else -1 for size in shape]
        if target.count(-1) <= 1:
            return super().reshape(x, target, copy_zeros)
        for axis, (size, before) in enumerate(zip(shape, given, strict=False)):
            if isinstance(size, str) and size == before:
                target[axis] = 0
        if target.count(-1) > 1:
            fixed(None)
        return super().reshape(x, target, copy_zeros=True)


def _promotion_rank(operand: Term) -> tuple[int, int, int, np.dtype[Any]]:
    """Floats beat integers; then tensors with axes beat those without, which beat numbers; then the wider wins."""
    if isinstance(operand, Value):
        dtype, standing = operand.dtype, 2 if operand.shape else 1
    else:
        dtype, standing = np.dtype("f4") if isinstance(operand, float) else np.asarray(fixed(operand)).dtype, 0
    return {"b": 0, "f": 2}.get(dtype.kind, 1), standing, dtype.itemsize, dtype
