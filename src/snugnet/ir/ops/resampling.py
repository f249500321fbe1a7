"""Operators that change an image's resolution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from snugnet.ir import limits
from snugnet.ir.ops.base import Int8Form, Op, Rounding
from snugnet.ir.ops.checks import (
    require_copies,
    require_kind,
)
from snugnet.ir.ops.movement import Movement
from snugnet.ir.ops.window import Spatial
from snugnet.ir.types import Dim, Pads, Shape

Coordinates = Literal["asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners"]
Nearest = Literal["tflite", "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]


@dataclass(eq=False, repr=False, kw_only=True)
class Resize(Spatial):
    """To the spatial `sizes`, or if there are none by `scales`.

    `nearest` is ONNX's choice of a source cell, or "tflite" for TFLite's own formula.
    """

    mode: Literal["nearest", "linear"]
    sizes: tuple[int, ...] = ()
    scales: tuple[float, ...] = ()
    coordinates: Coordinates = "asymmetric"
    nearest: Nearest = "tflite"

    needs_one_scale: ClassVar[bool] = True

    @property
    def kind(self) -> str:
        return f"resize_{self.mode}"

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        target = self.sizes or self.scales
        if not target or len(shapes[0]) != len(target) + 2 or not all(0 < n < 2**31 for n in target):
            self.fail(f"{list(target)} is no size or scale for a tensor of rank {len(shapes[0])}")
        batch, given, channels = self.split(shapes[0])
        sizes: Shape = self.sizes or tuple(
            int(np.float32(size) * np.float32(scale)) if isinstance(size, int) else None
            for size, scale in zip(given, self.scales, strict=True)
        )
        if 0 in given or 0 in sizes:
            self.fail("its input or its output is empty")
        return [self.join(batch, sizes, channels)]

    @property
    def picks_cells(self) -> bool:
        return self.mode == "nearest"

    @property
    def shares_quantization(self) -> bool:
        return True

    @property
    def int8_form(self) -> Int8Form:
        return Int8Form.PORTABLE

    @property
    def approximates(self) -> bool:
        return True

    @property
    def roundings(self) -> tuple[Rounding, ...]:
        return () if self.picks_cells else (Rounding.FLOAT,)

    def _check_operands(self) -> None:
        require_kind(self, "iuf" if self.mode == "linear" else self.input.dtype.kind, self.input)
        require_copies(self, self.inputs)
        sizes = self.sizes or (self.split(self.output.shape)[1] if self.output.shape else ())
        if any(isinstance(size, int) and size > limits.MAX_RESIZED_AXIS for size in sizes):
            self.fail(f"it makes an axis beyond the limit of {limits.MAX_RESIZED_AXIS:,} cells")


def _scaled(op: Op, size: Dim, times: int = 1, over: int = 1, plus: int = 0) -> Dim:
    """(size + plus) · times / over, which must be whole."""
    if not isinstance(size, int):
        return None
    if (size + plus) * times % over:
        op.fail(f"a size of {size + plus} does not divide by {over}")
    return (size + plus) * times // over


@dataclass(eq=False, repr=False, kw_only=True)
class DepthToSpace(Spatial, Movement):
    """Channels are read as [block, block, depth], or with `depth_first` as [depth, block, block]."""

    block: int
    depth_first: bool = False

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        if len(shapes[0]) != 4 or self.block < 1:
            self.fail("it needs an input of rank 4 and a positive block")
        batch, sizes, channels = self.split(shapes[0])
        grown = [_scaled(self, size, times=self.block) for size in sizes]
        return [self.join(batch, grown, _scaled(self, channels, over=self.block**2))]


@dataclass(eq=False, repr=False, kw_only=True)
class SpaceToDepth(Spatial, Movement):
    """Channels are written as [block, block, depth]."""

    block: int

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        if len(shapes[0]) != 4 or self.block < 1:
            self.fail("it needs an input of rank 4 and a positive block")
        batch, sizes, channels = self.split(shapes[0])
        shrunk = [_scaled(self, size, over=self.block) for size in sizes]
        return [self.join(batch, shrunk, _scaled(self, channels, times=self.block**2))]


def _check_blocks(op: Op, shape: Shape, blocks: tuple[int, ...], edges: Pads) -> None:
    if not 0 < len(blocks) == len(edges) < len(shape) or min(blocks) < 1 or min(map(min, edges)) < 0:
        op.fail(f"blocks {list(blocks)} and edges {list(edges)} do not suit a tensor of rank {len(shape)}")


@dataclass(eq=False, repr=False, kw_only=True)
class SpaceToBatch(Movement):
    """Pads the axes after the batch with real zero, then writes the batch as [*blocks, batch]."""

    blocks: tuple[int, ...]
    padding: Pads

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        _check_blocks(self, shapes[0], self.blocks, self.padding)
        batch, *rest = shapes[0]
        for axis, (block, pads) in enumerate(zip(self.blocks, self.padding, strict=True)):
            rest[axis] = _scaled(self, rest[axis], over=block, plus=sum(pads))
        return [(_scaled(self, batch, times=math.prod(self.blocks)), *rest)]


@dataclass(eq=False, repr=False, kw_only=True)
class BatchToSpace(Movement):
    """The reverse of SpaceToBatch."""

    blocks: tuple[int, ...]
    crops: Pads

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        _check_blocks(self, shapes[0], self.blocks, self.crops)
        batch, *rest = shapes[0]
        for axis, (block, crops) in enumerate(zip(self.blocks, self.crops, strict=True)):
            size = rest[axis]
            if isinstance(size, int) and size * block < sum(crops):
                self.fail(f"crops {crops} exceed an axis of {size * block}")
            rest[axis] = size * block - sum(crops) if isinstance(size, int) else None
        return [(_scaled(self, batch, over=math.prod(self.blocks)), *rest)]
