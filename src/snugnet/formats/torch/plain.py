"""TorchScript's operators on numbers, strings, lists and dicts, which only steer a network's structure."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from snugnet.errors import ModelError
from snugnet.formats.torch.converters import Unknown

_LONGEST = 1 << 16


def _multiply(left: Any, right: Any) -> Any:
    if not isinstance(left, int | float) or not isinstance(right, int | float):
        _bounded(range(math.prod(each if isinstance(each, int) else len(each) for each in (left, right))))
    return left * right


def _slice(items: Sequence[Any], start: int | None = None, end: int | None = None, step: int = 1) -> Sequence[Any]:
    return items[start:end:step]


_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    "add": operator.add, "sub": operator.sub, "mul": _multiply, "div": operator.truediv, "neg": operator.neg,
    "floordiv": operator.floordiv, "floor_divide": operator.floordiv, "remainder": lambda a, b: (a + 0) % b,
    "pow": math.pow, "sqrt": math.sqrt, "floor": math.floor, "ceil": math.ceil, "abs": abs, "min": min, "max": max,
    "eq": operator.eq, "ne": operator.ne, "lt": operator.lt, "le": operator.le, "gt": operator.gt, "ge": operator.ge,
    "__and__": operator.and_, "__or__": operator.or_, "__not__": operator.not_,
    "__range_length": lambda start, stop, step: len(range(start, stop, step)),
    "__derive_index": lambda index, start, step: start + index * step,
}  # fmt: skip
_ON_CONTAINERS: dict[str, Callable[..., Any]] = {
    "len": len, "list": list, "dict": dict, "slice": _slice, "append": list.append, "extend": list.extend,
    "insert": list.insert, "reverse": list.reverse, "add_": operator.iadd, "pop": lambda items, *at: items.pop(*at),
    "keys": lambda entries: list(entries), "values": lambda entries: list(entries.values()),
    "items": lambda entries: list(entries.items()), "_set_item": operator.setitem, "__contains__": operator.contains,
    "__is__": operator.is_, "__isnot__": operator.is_not, "format": lambda template, *_: template,
    "is_scripting": lambda: True, "is_grad_enabled": lambda: False,
}  # fmt: skip


def is_plain_operator(name: str) -> bool:
    return name in _ON_NUMBERS or name in _ON_CONTAINERS


def apply_plain(name: str, args: Sequence[Any]) -> Any:
    if name in _ON_CONTAINERS:
        result = _ON_CONTAINERS[name](*args)
        _bounded(args[0] if args else None)
        return _bounded(result)
    items = [item for each in args for item in (each if isinstance(each, list) and name != "add" else [each])]
    return Unknown() if any(isinstance(item, Unknown) for item in items) else _bounded(_ON_NUMBERS[name](*args))


def _bounded(result: Any) -> Any:
    too_long = isinstance(result, list | str | range) and len(result) > _LONGEST
    if too_long or (isinstance(result, int) and result.bit_length() > 64):
        raise ModelError("the TorchScript code builds a number or a list beyond snugnet's limits")
    return result
