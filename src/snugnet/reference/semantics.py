"""The function that computes each operator, from the operator and its inputs' arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from snugnet.discovery import import_all
from snugnet.ir import Array, Op

Semantics = Callable[..., Array | list[Array]]
S = TypeVar("S", bound=Semantics)

_SEMANTICS: dict[type[Op], Semantics] = {}


def computes(*kinds: type[Op]) -> Callable[[S], S]:
    def register(function: S) -> S:
        _SEMANTICS.update(dict.fromkeys(kinds, function))
        return function

    return register


def semantics_of(kind: type[Op]) -> Semantics | None:
    import_all("snugnet.reference")
    return _SEMANTICS.get(kind)
