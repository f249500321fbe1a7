"""Operators that slide a window over any number of spatial axes: convolutions and pools."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import ClassVar, TypeVar

from snugnet.ir import limits
from snugnet.ir.ops.base import BOTH_ROUNDINGS, Activation, Int8Form, Op, Rounding, known_product
from snugnet.ir.ops.checks import (
    require_copies,
    require_kind,
    require_linear,
)
from snugnet.ir.types import Array, Dim, Pads, Shape, element_count
from snugnet.ir.value import Value

T = TypeVar("T")


class Same(StrEnum):
    """Padding that makes the output ceil(input / stride) long, whatever the input's size."""

    UPPER = "same_upper"
    """The odd cell goes last: TFLite's SAME."""
    LOWER = "same_lower"


class WeightLayout(StrEnum):
    """The order of a weight tensor's axes: Output channels, Kernel axes, and Input channels of one group."""

    OKI = "OKI"
    """TFLite's convolutions."""
    IKO = "IKO"
    """TFLite's depthwise convolution, where I is 1."""
    KIO = "KIO"
    """TFLite's 3-D convolution."""
    OIK = "OIK"
    """ONNX and PyTorch convolutions."""
    IOK = "IOK"
    """ONNX and PyTorch transposed convolutions. Here I spans all groups and O only one."""

    def order(self, rank: int) -> tuple[int, ...]:
        """The transposition that turns a tensor of this layout into OKI."""
        match self:
            case WeightLayout.OKI:
                return tuple(range(rank))
            case WeightLayout.IKO:
                return (rank - 1, *range(1, rank - 1), 0)
            case WeightLayout.KIO:
                return (rank - 1, *range(rank - 1))
            case WeightLayout.OIK:
                return (0, *range(2, rank), 1)
        return (1, *range(2, rank), 0)


def same_pads(size: int, span: int, stride: int, mode: Same = Same.UPPER) -> tuple[int, int]:
    total = max((-(-size // stride) - 1) * stride + span - size, 0)
    small = total // 2
    return (small, total - small) if mode is Same.UPPER else (total - small, small)


@dataclass(eq=False, repr=False, kw_only=True)
class Spatial(Op):
    """An operator on [batch, *spatial, channels], or on [batch, channels, *spatial]."""

    channels_last: bool = True

    def split(self, shape: Sequence[T]) -> tuple[T, tuple[T, ...], T]:
        """The batch, spatial and channel entries of anything listed by axis."""
        if self.channels_last:
            return shape[0], tuple(shape[1:-1]), shape[-1]
        return shape[0], tuple(shape[2:]), shape[1]

    def join(self, batch: T, spatial: Sequence[T], channels: T) -> tuple[T, ...]:
        return (batch, *spatial, channels) if self.channels_last else (batch, channels, *spatial)


@dataclass(eq=False, repr=False, kw_only=True)
class Windowed(Spatial):
    """`strides` sets the spatial rank. Empty `dilations` and `padding` become ones and zeros."""

    strides: tuple[int, ...] = (1, 1)
    dilations: tuple[int, ...] = ()
    padding: Pads | Same = ()
    activation: Activation = Activation.NONE

    needs_one_scale: ClassVar[bool] = True

    def __post_init__(self) -> None:
        self.dilations = self.dilations or (1,) * len(self.strides)
        self.padding = self.padding or ((0, 0),) * len(self.strides)

    @property
    def kernel(self) -> tuple[int, ...]:
        raise NotImplementedError

    @property
    def spans(self) -> tuple[int, ...]:
        """The cells from a window's first tap to its last."""
        return tuple((taps - 1) * gap + 1 for taps, gap in zip(self.kernel, self.dilations, strict=True))

    def pads_for(self, shape: Shape | None) -> Pads | None:
        """The explicit pads on an input of this shape, or None where they depend on a size that is not known."""
        if not isinstance(self.padding, Same):
            return self.padding
        sizes = (None,) * len(self.strides) if shape is None else self.split(shape)[1]
        pads = []
        for size, span, stride in zip(sizes, self.spans, self.strides, strict=True):
            if not isinstance(size, int) and stride > 1 and span > 1:
                return None
            pads.append(same_pads(size if isinstance(size, int) else 1, span, stride, self.padding))
        return tuple(pads)

    def check_window(self, shape: Shape) -> None:
        rank = len(self.strides)
        if rank == 0 or len(shape) != rank + 2:
            self.fail(f"a window over {rank} axes needs an input of rank {rank + 2}, not {len(shape)}")
        kernel = self.kernel
        pads = ((0, 0),) * rank if isinstance(self.padding, Same) else self.padding
        if not len(kernel) == len(self.dilations) == len(pads) == rank:
            self.fail("its kernel, strides, dilations and pads differ in length")
        for what, sizes in (("kernel", kernel), ("strides", self.strides), ("dilations", self.dilations)):
            if min(sizes) < 1:
                self.fail(f"{what} {list(sizes)} must be positive")
        if min(map(min, pads)) < 0:
            self.fail(f"pads {list(pads)} must not be negative")

    def output_sizes(self, sizes: Sequence[Dim], ceil_mode: bool = False) -> tuple[Dim, ...]:
        result: list[Dim] = []
        for axis, (size, span, stride) in enumerate(zip(sizes, self.spans, self.strides, strict=True)):
            if isinstance(self.padding, Same):
                result.append(-(-size // stride) if isinstance(size, int) else size if stride == 1 else None)
                continue
            before, after = self.padding[axis]
            if not isinstance(size, int):
                result.append(size if stride == 1 and before + after == span - 1 else None)
                continue
            count = (size + before + after - span + (stride - 1) * ceil_mode) // stride + 1
            if count < 1:
                self.fail(f"a window of {span} cells does not fit an axis of {size + before + after}")
            # Rounding up never adds a window that starts beyond the input.
            result.append(count - (ceil_mode and (count - 1) * stride >= size + before))
        return tuple(result)

    @property
    def int8_form(self) -> Int8Form:
        return Int8Form.PORTABLE

    def _check_window_limit(self) -> None:
        pads = self.pads_for(self.input.shape) or ()
        if max((*self.spans, *self.strides, *map(max, pads))) > limits.MAX_WINDOW:
            self.fail(f"its window, strides or pads exceed the limit of {limits.MAX_WINDOW:,} cells")
        if self.input.shape is not None and pads:
            batch, sizes, channels = self.split(self.input.shape)
            if 0 in sizes:
                self.fail("its window slides along an empty axis")
            padded = [known_product((size,)) + sum(pair) for size, pair in zip(sizes, pads, strict=True)]
            if known_product((batch, *padded, channels)) * self.input.dtype.itemsize > limits.MAX_TENSOR_BYTES:
                self.fail(f"its padded input is beyond the limit of {limits.MAX_TENSOR_BYTES >> 30} GiB")


@dataclass(eq=False, repr=False, kw_only=True)
class Convolution(Windowed):
    """Inputs: the tensor, the weights and an optional bias. An int32 output without a scale is the bare sum."""

    groups: int = 1
    weight_layout: WeightLayout = WeightLayout.OKI

    arity: ClassVar[tuple[int, int | None]] = (2, 3)

    @property
    def weights(self) -> Value:
        return self.inputs[1]

    @property
    def bias(self) -> Value | None:
        return self.inputs[2] if len(self.inputs) > 2 else None

    @property
    def filter_shape(self) -> tuple[int, ...]:
        """[output channels, *kernel, input channels of one group], whatever the stored layout."""
        sizes = self.weights.sizes
        if len(sizes) != len(self.strides) + 2 or self.groups < 1:
            self.fail(f"weights {list(sizes)} in {self.groups} groups do not suit {len(self.strides)} spatial axes")
        shape = tuple([sizes[axis] for axis in self.weight_layout.order(len(sizes))])
        if self.weight_layout is WeightLayout.IOK:
            return (shape[0] * self.groups, *shape[1:-1], shape[-1] // self.groups)
        return shape

    def filters(self, weights: Array | None = None) -> Array:
        """The constant weights, or this array in their layout, arranged as `filter_shape`."""
        stored = self.weights.array if weights is None else weights
        if self.weight_layout is WeightLayout.IOK:
            grouped = stored.reshape(self.groups, -1, *stored.shape[1:])
            return grouped.transpose(0, 2, *range(3, grouped.ndim), 1).reshape(self.filter_shape)
        return stored.transpose(self.weight_layout.order(stored.ndim))

    @property
    def kernel(self) -> tuple[int, ...]:
        return self.filter_shape[1:-1]

    @property
    def is_depthwise(self) -> bool:
        """Whether each output channel reads one input channel of several, or the file calls it depthwise."""
        return self.filter_shape[-1] == 1 and (self.groups > 1 or self.weight_layout is WeightLayout.IKO)

    def _check_shapes(self, shapes: Sequence[Shape]) -> int:
        """The number of output channels."""
        self.check_window(shapes[0])
        filters, *_, depth = self.filter_shape
        self.agree(self.split(shapes[0])[2], depth * self.groups, "the input's and the weights' channels")
        if filters < 1 or depth < 1 or filters % self.groups:
            self.fail(f"weights {list(self.weights.sizes)} do not divide into {self.groups} groups")
        if len(shapes) > 2:
            self.agree(element_count(shapes[2]), filters, "the bias's length and the output channels")
        return filters

    @property
    def roundings(self) -> tuple[Rounding, ...]:
        return BOTH_ROUNDINGS

    def _check_operands(self) -> None:
        require_linear(self)
        if self.weights.type.is_static:
            self._check_window_limit()
        elif min(self.groups, *self.strides, *self.dilations) < 1:
            self.fail("its groups, strides and dilations must be positive")


@dataclass(eq=False, repr=False, kw_only=True)
class Conv(Convolution):
    """A convolution, grouped and depthwise ones too. Padding reads as real zero: the input's zero point."""

    @property
    def kind(self) -> str:
        return "depthwise_conv" if self.weight_layout is WeightLayout.IKO else "conv"

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        filters = self._check_shapes(shapes)
        batch, sizes, _ = self.split(shapes[0])
        return [self.join(batch, self.output_sizes(sizes), filters)]

    def macs(self) -> int:
        return known_product(self.output.shape) * known_product(self.filter_shape[1:])


@dataclass(eq=False, repr=False, kw_only=True)
class ConvTranspose(Convolution):
    """Input cell i and tap t add to output cell i·stride + t·dilation − before.

    `padding` is explicit and crops the output; `output_padding` then lengthens its end.
    """

    output_padding: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        self.output_padding = self.output_padding or (0,) * len(self.strides)

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        filters = self._check_shapes(shapes)
        if isinstance(self.padding, Same) or len(self.output_padding) != len(self.strides):
            self.fail("it needs explicit pads and an output padding for each axis")
        batch, sizes, _ = self.split(shapes[0])
        result = [
            (size - 1) * stride + span - sum(crops) + extra if isinstance(size, int) else None
            for size, stride, span, crops, extra in zip(
                sizes, self.strides, self.spans, self.padding, self.output_padding, strict=True
            )
        ]
        if min(self.output_padding) < 0 or any(size is not None and size < 1 for size in result):
            self.fail(f"its pads {list(self.padding)} and {list(self.output_padding)} leave no output")
        return [self.join(batch, result, filters)]

    def macs(self) -> int:
        return known_product(self.input.shape) * known_product(self.filter_shape[:-1]) // self.groups


@dataclass(eq=False, repr=False, kw_only=True)
class Pool(Windowed):
    """With `count_pads` the padding takes part as real zero; otherwise it is left out.

    Cells beyond the padding, which `ceil_mode` can reach, are always left out.
    """

    window: tuple[int, ...]
    count_pads: bool = False
    ceil_mode: bool = False

    @property
    def kernel(self) -> tuple[int, ...]:
        return self.window

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        self.check_window(shapes[0])
        batch, sizes, channels = self.split(shapes[0])
        return [self.join(batch, self.output_sizes(sizes, self.ceil_mode), channels)]

    @property
    def shares_quantization(self) -> bool:
        return True

    def _check_operands(self) -> None:
        require_kind(self, "iuf", self.input)
        require_copies(self, self.inputs)
        self._check_window_limit()


class MaxPool(Pool):
    """The greatest value of each window."""

    @property
    def picks_cells(self) -> bool:
        return True


class AveragePool(Pool):
    """The mean of each window."""

    @property
    def roundings(self) -> tuple[Rounding, ...]:
        return (Rounding.FLOAT,)
