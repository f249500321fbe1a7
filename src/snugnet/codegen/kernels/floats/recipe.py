"""A chain of element-wise float operators as plain data, for a kernel of its own or for another's epilogue.

Sums, products, quotients and roots are each rounded as the model says, so they have the same bits on every CPU.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from snugnet.codegen.kernel import Frame
from snugnet.codegen.kernels.floats import functions
from snugnet.codegen.kernels.floats.vectors import (
    at_least,
    at_most,
    float_lanes,
    greater,
    lesser,
    magnitude,
    square_root,
)
from snugnet.codegen.kernels.formulas import Plain
from snugnet.codegen.language import F32, U8, Expr, Type


def _clip(x: Expr, low: float, high: float) -> Expr:
    x = x if low == -math.inf else at_least(x, low)
    return x if high == math.inf else at_most(x, high)


def _prelu(x: Expr, slope: Expr | float) -> Expr:
    return (x < 0).select(x * slope, x)


def _whole_power(x: Expr, exponent: float) -> Expr:
    if exponent < 0:
        return _whole_power(x.like(1) / x, -exponent)
    if exponent <= 1:
        return x if exponent else x.like(1)
    even = _whole_power(x * x, exponent // 2)
    return even * x if exponent % 2 else even


_LIGHT: dict[str, Callable[..., Expr]] = {
    "abs": magnitude,
    "add": lambda a, b: a + b,
    "and": lambda a, b: a & b,
    "clip": _clip,
    "div": lambda a, b: a / b,
    "equal": lambda a, b: a.equals(b).to(U8),
    "greater": lambda a, b: (a > b).to(U8),
    "greater_equal": lambda a, b: (a >= b).to(U8),
    "hard_sigmoid": lambda x, alpha, beta: _clip(x * alpha + beta, 0, 1),
    "hard_swish": lambda x: x * _clip(x * (1 / 6) + 0.5, 0, 1),
    "leaky_relu": _prelu,
    "less": lambda a, b: (a < b).to(U8),
    "less_equal": lambda a, b: (a <= b).to(U8),
    "maximum": greater,
    "minimum": lesser,
    "mul": lambda a, b: a * b,
    "neg": lambda x: -x,
    "not": lambda x: x.equals(0).to(U8),
    "not_equal": lambda a, b: (~a.equals(b)).to(U8),
    "or": lambda a, b: a | b,
    "prelu": _prelu,
    "reciprocal": lambda x: x.like(1) / x,
    "select": lambda condition, a, b: (condition > 0).select(a, b),
    "sign": lambda x: (x > 0).select(x.like(1), (x < 0).select(x.like(-1), x)),
    "square": lambda x: x * x,
    "squared_difference": lambda a, b: (a - b) * (a - b),
    "sub": lambda a, b: a - b,
    "whole_power": _whole_power,
}
_HEAVY: dict[str, Callable[..., Expr]] = {
    "ceil": lambda x: -functions.floor(-x),
    "cos": functions.cos,
    "elu": lambda x, alpha: (x < 0).select(functions.decay_less_one(at_most(x, 0)) * alpha, x),
    "erf": functions.erf,
    "exp": functions.exp,
    "floor": functions.floor,
    "floor_div": lambda a, b: functions.floor(a / b),
    "gelu": functions.gelu,
    "gelu_tanh": functions.gelu_tanh,
    "log": functions.log,
    "pow": functions.power,
    "round": functions.nearest,
    "rsqrt": lambda x: x.like(1) / square_root(x),
    "sigmoid": functions.sigmoid,
    "silu": functions.silu,
    "sin": functions.sin,
    "softplus": functions.softplus,
    "sqrt": square_root,
    "tanh": functions.tanh,
}
FUNCTIONS = _LIGHT | _HEAVY
HEAVY_FUNCTIONS = frozenset(_HEAVY)
_HEAVY_CYCLES = 10
OVERLAPPED_VECTORS = 4
"""A heavy function is one long chain of steps, so it is given several vectors at a time."""


class Instruction(NamedTuple):
    """`sources` count through the recipe's operands and then its results. `numbers` are the bits of floats.

    The function `constant` gives its number.
    """

    function: str
    sources: tuple[int, ...] = ()
    numbers: tuple[int, ...] = ()


class Recipe(NamedTuple):
    """Its result is the last of its values. Truth values are bytes."""

    instructions: tuple[Instruction, ...] = ()

    @property
    def cycles(self) -> int:
        """Roughly, for one vector."""
        return sum(_HEAVY_CYCLES if function in _HEAVY else bool(sources) for function, sources, _ in self.instructions)

    @property
    def is_heavy(self) -> bool:
        return self.cycles >= _HEAVY_CYCLES

    def apply(self, k: Frame, *operands: Expr) -> Expr:
        values = list(operands)
        for function, sources, bits in self.instructions:
            numbers = np.array(bits, np.int32).view(np.float32).tolist()
            if function == "constant":
                values.append(k.constant(F32.times(operands[0].lanes), *numbers))
            else:
                values.append(FUNCTIONS[function](*(values[source] for source in sources), *numbers))
        return values[-1]


@dataclass(frozen=True)
class Floats(Plain):
    """A recipe as the formula of an element-wise kernel."""

    recipe: Recipe

    @property
    def effort(self) -> int:
        return 4 * (1 + self.recipe.cycles)

    def lanes(self, k: Frame, operands: Sequence[Type]) -> int:
        return float_lanes(k.isa) * (OVERLAPPED_VECTORS if self.recipe.is_heavy and not k.isa.scarce_memory else 1)

    def compute(self, k: Frame, *operands: Expr) -> Expr:
        return self.recipe.apply(k, *operands)
