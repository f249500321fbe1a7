"""A model for one instruction set and one set of input sizes, as plain data. Sessions and exports are made from it.

This module imports no graph and no kernel generator, so that a cached image opens quickly.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from snugnet.codegen.kernel import Routine
    from snugnet.ir import Array, DType, Op, Shape, Value

Sizes = tuple[int, ...]
Shapes = tuple[Sizes, ...]


class Region(IntEnum):
    """The blocks of memory that calls point into."""

    ARENA = 0
    CONSTANTS = 1
    TABLES = 2
    STATE = 3
    ARRAYS = 4
    """The caller's first input. Its other inputs and then its outputs follow, one region each."""


@dataclass(frozen=True)
class TensorInfo:
    """A size that the caller chooses is a name or None. `scale` and `zero_point` are None without a quantisation."""

    name: str
    shape: Shape | None
    dtype: DType
    scale: float | None
    zero_point: int | None

    @classmethod
    def of(cls, value: Value, shape: Shape | None) -> TensorInfo:
        quant = value.quant if value.quant and value.quant.per_tensor else None
        return cls(value.name, shape, value.dtype, quant.scale if quant else None, quant.zero_point if quant else None)

    @property
    def sizes(self) -> Sizes:
        """The shape of a tensor of an image, which is all numbers."""
        return tuple(size for size in self.shape or () if isinstance(size, int))

    @property
    def nbytes(self) -> int:
        return math.prod(self.sizes) * self.dtype.itemsize


class LinkedCall(NamedTuple):
    """A call with its addresses: `arguments` are a region and an offset for each pointer, and then the numbers."""

    arguments: list[int]
    items: int
    threads: int
    scratch: int
    """The offset in the arena."""
    part: int = 0
    """Which of its layer's `parts` it belongs to."""


class Slot(NamedTuple):
    """Where a tensor lies. A `flipped` one is stored with the other signedness."""

    region: int
    offset: int
    shape: Sizes
    flipped: bool


class Variable(NamedTuple):
    """A tensor in the state."""

    name: str
    dtype: DType
    slot: Slot

    @property
    def nbytes(self) -> int:
        return math.prod(self.slot.shape) * self.dtype.itemsize

    def read(self, block: Array) -> Array:
        stored = block[self.slot.offset :][: self.nbytes]
        return (stored ^ self._flip).view(self.dtype).reshape(self.slot.shape)

    def write(self, block: Array, array: Array) -> None:
        block[self.slot.offset :][: self.nbytes] = array.flatten().view("u1") ^ self._flip

    @property
    def _flip(self) -> int:
        return 0x80 * self.slot.flipped


class State(NamedTuple):
    """What lasts from one run to the next: its bytes before the first, and the variables, ordered by their offsets."""

    initial: Array
    variables: tuple[Variable, ...]


class Fallback(NamedTuple):
    """An operator, in no graph, that the reference runs. Its constant inputs have no slot."""

    op: Op
    inputs: tuple[Slot | None, ...]
    outputs: tuple[Slot, ...]


class Span(NamedTuple):
    """The calls of one layer. `label` names its first operator, and `tensors` are the outputs of all that it fuses."""

    label: str
    tensors: tuple[str, ...]
    first: int
    stop: int
    fallback: Fallback | None
    parts: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """The label and the tensors of each layer that takes turns within this one, depth-first."""


class Image(NamedTuple):
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    routines: tuple[Routine, ...]
    """The kernel of each call."""
    calls: tuple[LinkedCall, ...]
    layers: tuple[Span, ...]
    constants: Array
    """Packed weights and all else that the images of one program share."""
    tables: Array
    """The constants that depend on the inputs' sizes."""
    arena_bytes: int
    alignment: int
    scratch_stride: int
    """From one thread's scratch to the next."""
    fault_offset: int | None
    """The arena's 32-bit word in which a call that meets an index out of range leaves its number, counted from 1."""
    state: State | None = None
    end_offsets: tuple[int, ...] = ()
    """Where the arena has room for each input and then each output, if it has."""

    @property
    def fallbacks(self) -> list[str]:
        return [layer.label for layer in self.layers if layer.fallback]
