"""Composites with any types and any number of outputs. The modules here register their formulas."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from snugnet.discovery import import_all
from snugnet.formats.onnx.decoders.node import Node
from snugnet.ir import Value
from snugnet.ir.builder import Builder

Formula = Callable[[Builder, Node], Value | list[Value]]
F = TypeVar("F", bound=Formula)

_FORMULAS: dict[str, Formula] = {}


def defines(*op_types: str) -> Callable[[F], F]:
    """A formula sees float16 as float32. It may ask for sizes and constants that are not known yet."""

    def register(formula: F) -> F:
        _FORMULAS.update(dict.fromkeys(op_types, formula))
        return formula

    return register


def defined_types() -> list[str]:
    import_all(__name__)
    return list(_FORMULAS)


def formula_of(op_type: str) -> Formula | None:
    import_all(__name__)
    return _FORMULAS.get(op_type)
