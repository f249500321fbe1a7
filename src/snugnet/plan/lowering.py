"""The registry that lowers operators to kernels. The modules of `layers` fill it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from snugnet.discovery import import_all
from snugnet.ir import Op
from snugnet.passes.engine import Declined
from snugnet.plan.calls import Layer, Sizer
from snugnet.plan.context import Context
from snugnet.plan.fusion import Chain

Lowered = Sizer | Declined
Lowering = TypeVar("Lowering", bound=Callable[[Any, Context], Lowered | None])
Fusion = Callable[[Sequence[Chain], Context], tuple[int, Sizer] | None]

_LOWERINGS: dict[type[Op], list[Callable[[Any, Context], Lowered | None]]] = {}
_FUSIONS: list[Fusion] = []
_OVERRIDES: list[Fusion] = []
_LONGEST_FUSION = 8


def lowers(*kinds: type[Op]) -> Callable[[Lowering], Lowering]:
    """Register a function for operators of these classes. One that declines has made no constant.

    One that gives None leaves the operator, and the reason for declining it, to the others. Those for an operator's
    own class are tried before those for its bases.
    """

    def register(function: Lowering) -> Lowering:
        for kind in kinds:
            _LOWERINGS.setdefault(kind, []).append(function)
        return function

    return register


def fuses(function: Fusion) -> Fusion:
    """Register a function that is shown the next chains, and may give a layer for the first so many of them."""
    _FUSIONS.append(function)
    return function


def overrides(function: Fusion) -> Fusion:
    """As `fuses`, for a back end's own kernels, which come before all others."""
    _OVERRIDES.append(function)
    return function


def _discover() -> None:
    import_all("snugnet.plan.layers")
    # Lowerings that make a whole program of a body stand above the layers.
    import_all("snugnet.plan")


def lowerings_of(kind: type[Op]) -> list[Callable[[Any, Context], Lowered | None]]:
    _discover()
    return [function for base in kind.__mro__ for function in _LOWERINGS.get(base, ())]


def lower(chains: Sequence[Chain], context: Context, fused: bool = True) -> list[Layer]:
    _discover()
    layers, done = [], 0
    while done < len(chains):
        coming = chains[done : done + _LONGEST_FUSION]
        found = next(filter(None, (fusion(coming, context) for fusion in _OVERRIDES + _FUSIONS * fused)), None)
        count, lowered = found or (1, _lower_one(coming[0].head, context))
        operators = [op for chain in coming[:count] for op in chain.ops]
        layers.append(Layer.of(operators, lowered))
        done += count
    return layers


def _lower_one(op: Op, context: Context) -> Lowered:
    refusal = None
    for function in lowerings_of(type(op)):
        lowered = function(op, context)
        if lowered is not None and not isinstance(lowered, Declined):
            return lowered
        refusal = refusal or lowered
    return refusal or Declined("it has no kernel")
