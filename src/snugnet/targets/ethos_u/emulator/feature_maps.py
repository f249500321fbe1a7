"""Feature maps in memory: up to four tiles, each plain or in bricks of 16 channels."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from snugnet.errors import ModelError
from snugnet.ir import Array, DType
from snugnet.targets.ethos_u.emulator.memory import check_size
from snugnet.targets.ethos_u.emulator.state import Shape, State

_BRICK = 16
_IN_MEMORY, _CHAINED = 0, 2
_TRANSPOSITIONS = {0: (0, 1, 2), 1: (1, 0, 2), 2: (0, 2, 1), 3: (1, 2, 0), 6: (2, 0, 1), 7: (2, 1, 0)}


class FeatureMap:
    """The input "ifm", the second input "ifm2" or the output "ofm", as the registers now describe it."""

    def __init__(self, state: State, name: str) -> None:
        self._state, self._name = state, name
        registers, precision = state.registers, f"{name}_precision"
        size = 1 << registers.field(precision, 1 if name == "ofm" else 2, 2)
        self.dtype: DType = np.dtype(f"<{'ui'[registers.field(precision, 0)]}{size}")
        self._has_bricks = bool(registers.field(precision, 6))
        self._storage = registers.field(precision, 14, 2) if state.npu.is_u85 else _IN_MEMORY
        self._region = registers.field(f"{name}_region", 0, 3)

    @property
    def is_wide(self) -> bool:
        return self.dtype.itemsize > 2

    def number(self, register: str) -> int:
        """A 16-bit register that holds one of this map's values."""
        registers = self._state.registers
        return registers[register] if self.dtype == np.uint16 else registers.signed(register, 16)

    @property
    def zero_point(self) -> int:
        return self.number(f"{self._name}_zero_point")

    def read(self, shape: Shape) -> Array:
        """The cells as int64, less the zero point."""
        if self._storage == _CHAINED:
            cells = self._state.chained.get(self._region)
            if cells is None or any(n not in (1, m) for n, m in zip(cells.shape, shape, strict=True)):
                raise ModelError("it reads a chained result that no operation has left")
            return self._centred(cells.astype(self.dtype).astype(np.int64))
        pieces = list(self._pieces(shape, writes=False))
        check_size(shape)
        cells = np.empty(shape, np.int64)
        for place, view in pieces:
            cells[place] = view.reshape(*view.shape[:2], -1)
        return self._centred(cells)

    def scalar(self) -> Array:
        """The operand that a register holds in place of a map."""
        return self._centred(np.full((1, 1, 1), self._state.registers["scalar"]).astype(self.dtype).astype(np.int64))

    def _centred(self, cells: Array) -> Array:
        if not self.is_wide and self.zero_point:
            cells -= self.zero_point
        return cells

    def write(self, cells: Array) -> None:
        cells = self._turned(np.broadcast_to(cells.astype(self.dtype), self._state.output_shape))
        if self._storage == _CHAINED:
            self._state.chained[self._region] = cells
        elif self._storage == _IN_MEMORY:
            for place, view in self._pieces((cells.shape[0], cells.shape[1], cells.shape[2]), writes=True):
                view[...] = cells[place].reshape(view.shape)

    def _turned(self, cells: Array) -> Array:
        registers = self._state.registers
        if not self._state.npu.is_u85:
            return cells
        if axis := registers.field("ofm_precision", 9, 2):
            cells = np.flip(cells, axis - 1)
        if (code := registers.field("ofm_precision", 11, 3)) not in _TRANSPOSITIONS:
            raise ModelError(f"it has the unknown transposition {code}")
        return cells.transpose(_TRANSPOSITIONS[code])

    def _tiles(self, height: int, width: int) -> Iterator[tuple[range, range, int]]:
        """The rows, the columns and the address of each tile that has cells."""
        registers, name = self._state.registers, self._name
        middle = min(registers.size(f"{name}_width0"), width)
        for side, columns in enumerate((range(middle), range(middle, width))):
            crossing = min(registers.size(f"{name}_height{side}"), height)
            for level, rows in enumerate((range(crossing), range(crossing, height))):
                if rows and columns:
                    yield rows, columns, registers.address(f"{name}_base{2 * level + side}")

    def _pieces(self, shape: Shape, writes: bool) -> Iterator[tuple[tuple[slice, ...], Array]]:
        """Parts of the map, each with the memory that holds it. There the channels have two axes."""
        height, width, depth = shape
        size = self.dtype.itemsize
        y, x, c = (self._state.registers.stride(f"{self._name}_stride_{axis}") for axis in "yxc")
        runs = [(0, 1, depth)]
        if self._has_bricks:
            x, (whole, rest) = _BRICK * size, divmod(depth, _BRICK)
            runs = [run for run in ((0, whole, _BRICK), (whole, 1, rest)) if run[1] * run[2]]
        for rows, columns, base in self._tiles(height, width):
            for brick, bricks, channels in runs:
                sizes = len(rows), len(columns), bricks, channels
                view = self._state.memory.view(
                    self._region, base + brick * c, sizes, (y, x, c, size), self.dtype, writes
                )
                first = brick * _BRICK
                yield (
                    np.s_[rows.start : rows.stop, columns.start : columns.stop, first : first + bricks * channels],
                    view,
                )
