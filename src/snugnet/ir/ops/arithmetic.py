"""Operators that compute values, other than those with a sliding window."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from snugnet.ir.ops.base import BOTH_ROUNDINGS, Activation, Int8Form, Op, Permuted, Rounding, known_product
from snugnet.ir.ops.checks import (
    require_arithmetic,
    require_counts,
    require_divisor,
    require_kind,
    require_linear,
    require_one_type,
    require_real,
    require_scales,
)
from snugnet.ir.ops.movement import Movement
from snugnet.ir.orders import (
    Order,
    source_axes,
    without,
)
from snugnet.ir.types import Quant, Shape, element_count
from snugnet.ir.value import Value, has_scale

UnaryFunction = Literal[
    "abs", "ceil", "clip", "cos", "elu", "erf", "exp", "floor", "gelu", "gelu_tanh", "hard_sigmoid", "hard_swish",
    "leaky_relu", "log", "neg", "not", "reciprocal", "relu", "relu6", "relu_0_to_1", "relu_n1_to_1", "round", "rsqrt",
    "sigmoid", "sign", "silu", "sin", "softplus", "sqrt", "square", "tanh",
]  # fmt: skip
BinaryFunction = Literal[
    "add", "sub", "mul", "div", "floor_div", "floor_mod", "minimum", "maximum", "pow", "prelu", "squared_difference",
    "equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "and", "or",
]  # fmt: skip
Reduction = Literal["mean", "sum", "max", "min", "prod"]

PROBABILITY = Quant.of(1 / 256, -128)
"""The int8 output of TFLite's sigmoid and softmax."""
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_CLAMPS = ("clip", "relu", "relu6", "relu_0_to_1", "relu_n1_to_1")
_EXACT_ON_INTEGERS = (*_CLAMPS, "abs", "neg", "sign", "square")
_PORTABLE_FUNCTIONS = frozenset({
    *_CLAMPS, "abs", "elu", "exp", "gelu", "gelu_tanh", "hard_sigmoid", "hard_swish", "leaky_relu", "sigmoid", "silu",
    "tanh", "add", "sub", "mul", "minimum", "maximum", "prelu", "squared_difference",
})  # fmt: skip


class Elementwise(Op):
    """Each output cell depends on the same cell of the inputs, after broadcasting."""

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        return [shapes[0] if len(shapes) == 1 else self.broadcast(shapes)]

    def permuted(self, order: Order) -> Permuted | None:
        ranks = [value.type.rank for value in self.inputs]
        return (
            (self.clone(self.inputs), order) if all(rank is not None and rank <= len(order) for rank in ranks) else None
        )


@dataclass(eq=False, repr=False, kw_only=True)
class Unary(Elementwise):
    """`alpha` is the factor of leaky_relu and elu. clip is [alpha, beta]; hard_sigmoid is alpha·x + beta in [0, 1]."""

    function: UnaryFunction
    alpha: float = 0.0
    beta: float = 0.0

    @property
    def kind(self) -> str:
        return self.function

    @property
    def int8_form(self) -> Int8Form:
        return Int8Form.PORTABLE if self.function in _PORTABLE_FUNCTIONS else Int8Form.OWN

    @property
    def int8_output(self) -> Quant | None:
        return {"sigmoid": PROBABILITY, "tanh": Quant.of(1 / 128)}.get(self.function)

    @property
    def approximates(self) -> bool:
        return True

    @property
    def roundings(self) -> tuple[Rounding, ...]:
        return (Rounding.FLOAT,)

    def _check_operands(self) -> None:
        require_kind(self, "b" if self.function == "not" else "iuf", self.input)
        require_arithmetic(self, self.inputs)
        if self.function not in (*_EXACT_ON_INTEGERS, "not"):
            require_real(self)
        if self.function != "clip" and not math.isfinite(self.alpha + self.beta):
            self.fail("its factor is not a finite number")
        if math.isnan(self.alpha) or math.isnan(self.beta):
            self.fail("its bound is not a number")


@dataclass(eq=False, repr=False, kw_only=True)
class Binary(Elementwise):
    """On plain integers, div truncates. The second input of prelu is its slope."""

    function: BinaryFunction
    activation: Activation = Activation.NONE

    arity: ClassVar[tuple[int, int | None]] = (2, 2)

    @property
    def kind(self) -> str:
        return self.function

    @property
    def joins_inputs(self) -> bool:
        return self.function in ("minimum", "maximum")

    @property
    def shares_quantization(self) -> bool:
        return self.joins_inputs

    @property
    def int8_form(self) -> Int8Form:
        return Int8Form.PORTABLE if self.function in _PORTABLE_FUNCTIONS else Int8Form.OWN

    @property
    def approximates(self) -> bool:
        return self.function == "squared_difference"

    @property
    def roundings(self) -> tuple[Rounding, ...]:
        return BOTH_ROUNDINGS if self.function in ("add", "sub", "mul") else ()

    def _check_operands(self) -> None:
        if self.function in _COMPARISONS:
            require_kind(self, "b", self.output)
            require_one_type(self, self.inputs)
        elif self.function in ("and", "or"):
            require_kind(self, "b", *self.inputs, self.output)
        else:
            require_kind(self, "iuf", *self.inputs)
            # An exponent may have any type.
            require_arithmetic(
                self, self.inputs[:1] if self.function == "pow" and self.output.quant is None else self.inputs
            )


class Select(Elementwise):
    """Inputs: a condition, the values where it holds, and the values elsewhere."""

    arity = (3, 3)

    def _check_operands(self) -> None:
        require_kind(self, "b", self.input)
        require_one_type(self, [*self.inputs[1:], self.output])


class Quantize(Elementwise):
    """To the output's quantisation, from float or from another quantisation."""

    @property
    def roundings(self) -> tuple[Rounding, ...]:
        return (Rounding.FLOAT,)

    def _check_operands(self) -> None:
        if not has_scale(self.output):
            self.fail(f"its output {self.output.name!r} must be an integer tensor with a scale")
        require_scales(self, [value for value in self.inputs if value.dtype.kind != "f"])
        require_divisor(self, self.output)


class Dequantize(Elementwise):
    """To float, from the input's quantisation or from a narrower float."""

    def _check_operands(self) -> None:
        require_kind(self, "f", self.output)
        if self.input.dtype.kind != "f" and not has_scale(self.input):
            self.fail(f"its input {self.input.name!r} has no scale")


class Cast(Elementwise):
    """The stored values as the output's dtype; quantisation plays no part."""

    def _check_operands(self) -> None:
        """It takes any types."""


class Identity(Elementwise, Movement):
    """The same stored values. The output may give them another scale and zero point, as ONNX's readers can."""


@dataclass(eq=False, repr=False, kw_only=True)
class BatchNorm(Op):
    """Inputs: the tensor, then the scale, offset, mean and variance of each index of `axis`."""

    axis: int = 1
    epsilon: float = 1e-5

    arity: ClassVar[tuple[int, int | None]] = (5, 5)

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        self.check_axes([self.axis], len(shapes[0]))
        for shape in shapes[1:]:
            self.agree(element_count(shape), shapes[0][self.axis], "its statistics and its channels")
        return [shapes[0]]

    def _check_operands(self) -> None:
        require_arithmetic(self, [self.input])
        require_real(self)
        require_kind(self, "iuf", *self.inputs)

    def permuted(self, order: Order) -> Permuted | None:
        return self.clone(self.inputs, axis=order[self.axis]), order


@dataclass(eq=False, repr=False, kw_only=True)
class AlongAxis(Op):
    """Each line of cells along `axis` gives the same line of the output. Formats and kernels want that axis last."""

    axis: int

    needs_one_scale: ClassVar[bool] = True

    @property
    def approximates(self) -> bool:
        return True

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        self.check_axes([self.axis], len(shapes[0]))
        return [shapes[0]]

    def _check_operands(self) -> None:
        require_arithmetic(self, [self.input])
        require_real(self)

    def permuted(self, order: Order) -> Permuted | None:
        last = len(order) - 1
        return None if self.axis == last != order[last] else (self.clone(self.inputs, axis=order[self.axis]), order)


@dataclass(eq=False, repr=False, kw_only=True)
class Softmax(AlongAxis):
    beta: float = 1.0
    log: bool = False

    ranks_cells: ClassVar[bool] = True

    @property
    def int8_form(self) -> Int8Form:
        return Int8Form.NONE if self.log else Int8Form.PORTABLE

    @property
    def int8_output(self) -> Quant | None:
        return None if self.log else PROBABILITY

    @property
    def roundings(self) -> tuple[Rounding, ...]:
        return BOTH_ROUNDINGS

    def _check_operands(self) -> None:
        super()._check_operands()
        if not math.isfinite(self.beta) or (self.beta < 0 and has_scale(self.output)):
            self.fail(f"its beta cannot be {self.beta}")


@dataclass(eq=False, repr=False, kw_only=True)
class Reduce(Op):
    function: Reduction
    axes: tuple[int, ...]
    keep_dims: bool = False

    needs_one_scale: ClassVar[bool] = True

    @property
    def kind(self) -> str:
        return "mean" if self.function == "mean" else f"reduce_{self.function}"

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        self.check_axes(self.axes, len(shapes[0]))
        return [_reduced(shapes[0], self.axes, self.keep_dims)]

    @property
    def picks_cells(self) -> bool:
        return self.function in ("max", "min")

    @property
    def int8_form(self) -> Int8Form:
        return Int8Form.NONE if self.function == "prod" else Int8Form.PORTABLE

    @property
    def roundings(self) -> tuple[Rounding, ...]:
        return BOTH_ROUNDINGS if self.function in ("mean", "sum") else ()

    def _check_operands(self) -> None:
        require_arithmetic(self, self.inputs)
        if self.function not in ("max", "min"):
            require_kind(self, "iuf", self.input)

    def permuted(self, order: Order) -> Permuted | None:
        return self.clone(self.inputs, axes=source_axes(self.axes, order)), without(
            order, () if self.keep_dims else self.axes
        )


@dataclass(eq=False, repr=False, kw_only=True)
class ArgReduce(Op):
    """The index of the first greatest or least value along `axis`, or with `last` of the last one."""

    function: Literal["max", "min"]
    axis: int
    keep_dims: bool = False
    last: bool = False

    ranks_cells: ClassVar[bool] = True

    @property
    def kind(self) -> str:
        return f"arg_{self.function}"

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        self.check_axes([self.axis], len(shapes[0]))
        if shapes[0][self.axis] == 0:
            self.fail("its axis is empty")
        return [_reduced(shapes[0], (self.axis,), self.keep_dims)]

    def _check_operands(self) -> None:
        require_counts(self)

    def permuted(self, order: Order) -> Permuted | None:
        return self.clone(self.inputs, axis=order[self.axis]), without(order, () if self.keep_dims else [self.axis])


def _reduced(shape: Shape, axes: tuple[int, ...], keep_dims: bool) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape) if keep_dims or axis not in axes)


@dataclass(eq=False, repr=False, kw_only=True)
class MatrixProduct(Op):
    """Sums of products of two operands, with one scale for the result."""

    needs_one_scale: ClassVar[bool] = True

    @property
    def int8_form(self) -> Int8Form:
        return Int8Form.PORTABLE

    @property
    def roundings(self) -> tuple[Rounding, ...]:
        return BOTH_ROUNDINGS

    def _check_operands(self) -> None:
        require_linear(self)


@dataclass(eq=False, repr=False, kw_only=True)
class FullyConnected(MatrixProduct):
    """Inputs: the tensor, weights [units, depth] ([depth, units] if `transposed`) and an optional bias.

    With `keep_dims` the last axis is the depth. Otherwise the whole input is cut into rows of that depth.
    """

    keep_dims: bool = False
    transposed: bool = False
    activation: Activation = Activation.NONE
    asymmetric_inputs: bool = False
    """Whether, if it is hybrid, the rows of its input are quantised with a zero point."""

    arity: ClassVar[tuple[int, int | None]] = (2, 3)

    @property
    def weights(self) -> Value:
        return self.inputs[1]

    @property
    def bias(self) -> Value | None:
        return self.inputs[2] if len(self.inputs) > 2 else None

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        shape, matrix = shapes[0], shapes[1]
        if len(matrix) != 2 or 0 in matrix or not shape:
            self.fail(f"it cannot multiply {list(shape)} by weights {list(matrix)}")
        units, depth = matrix[::-1] if self.transposed else matrix
        if len(shapes) > 2:
            self.agree(element_count(shapes[2]), units, "the bias's length and the units")
        if self.keep_dims:
            self.agree(shape[-1], depth, "the input's and the weights' depths")
            return [(*shape[:-1], units)]
        count = element_count(shape)
        if count is None or not isinstance(depth, int):
            return [(shape[0] if element_count(shape[1:]) == depth else None, units)]
        if count % depth:
            self.fail(f"{count} inputs do not divide into rows of {depth}")
        return [(count // depth, units)]

    def macs(self) -> int:
        return known_product(self.input.shape) * known_product((self.output.shape or ())[-1:])


@dataclass(eq=False, repr=False, kw_only=True)
class MatMul(MatrixProduct):
    """NumPy's matmul, after swapping the last two axes of the inputs that are marked."""

    transpose_left: bool = False
    transpose_right: bool = False
    asymmetric_inputs: bool = False
    """As for `FullyConnected`."""

    arity: ClassVar[tuple[int, int | None]] = (2, 2)

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        left, right = shapes
        if not left or not right:
            self.fail("it cannot multiply scalars")
        *rows, depth = left[-2:][::-1] if self.transpose_left else left[-2:]
        other, *columns = right[-2:][::-1] if self.transpose_right else right[-2:]
        self.agree(depth, other, "the inputs' depths")
        return [(*self.broadcast([left[:-2], right[:-2]]), *rows, *columns)]

    def macs(self) -> int:
        matrix = (self.input.shape or ())[-2:]
        return known_product(self.output.shape) * known_product(matrix[:1] if self.transpose_left else matrix[-1:])


@dataclass(eq=False, repr=False, kw_only=True)
class DetectionPostProcess(Op):
    """TFLite's SSD tail. Inputs: box encodings, class scores, anchors. Outputs: boxes, classes, scores, count."""

    max_detections: int
    classes: int
    score_threshold: float
    iou_threshold: float
    box_scales: tuple[float, ...]
    """The divisors of y, x, height and width."""
    classes_per_detection: int = 1
    detections_per_class: int = 100
    regular_nms: bool = False

    arity: ClassVar[tuple[int, int | None]] = (3, 3)

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        if [len(shape) for shape in shapes] != [3, 3, 2] or len(self.box_scales) != 4:
            self.fail("it needs boxes and scores of rank 3, and anchors of rank 2")
        if min(self.max_detections, self.classes, self.classes_per_detection, self.detections_per_class) < 1:
            self.fail("its counts must be positive")
        self.agree(self.agree(shapes[0][1], shapes[1][1], "boxes and scores"), shapes[2][0], "boxes and anchors")
        count = self.max_detections * self.classes_per_detection
        return [(1, count, 4), (1, count), (1, count), (1,)]

    def _check_operands(self) -> None:
        require_kind(self, "f", *self.outputs, *(value for value in self.inputs if not has_scale(value)))
        boxes, scores, anchors = ((value.shape or (None,))[-1] for value in self.inputs)
        if (isinstance(boxes, int) and boxes < 4) or (isinstance(anchors, int) and anchors != 4):
            self.fail("its boxes and its anchors need four coordinates each")
        if isinstance(scores, int) and scores - self.classes not in (0, 1):
            self.fail(f"it has {self.classes} classes but {scores} scores for each box")
