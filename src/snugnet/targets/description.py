"""A target from its TOML description. Every mistake is named with its key."""

from __future__ import annotations

import difflib
import math
import tomllib
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import cache
from typing import Any, NoReturn

from snugnet.errors import InputError
from snugnet.ir import Op, ops
from snugnet.ir.text.vocabulary import spellings
from snugnet.targets.ethos_u.hardware import ACCELERATORS
from snugnet.targets.measures import MEASURES, Measure, Reading
from snugnet.targets.target import Condition, Limit, Target

_SETTINGS: dict[str, type] = {
    "name": str,
    "description": str,
    "note": str,
    "format": str,
    "vela": str,
    "channel_alignment": int,
    "needs_arithmetic": bool,
}
_KEYS = (*_SETTINGS, "extends", "operators", "foreign_operators", "without", "limits")
_TYPE_NAMES = {str: "a string", int: "a whole number", float: "a number", bool: "true or false", list: "a list"}
_DTYPES = ("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "float16", "float32", "float64")
_CHOICES: dict[str, Collection[str]] = {
    "format": ("tflite", "onnx"),
    "vela": ACCELERATORS,
    "dtype": _DTYPES,
    "input_dtype": _DTYPES,
    "weight_dtype": _DTYPES,
    "pad_mode": ("constant", "reflect", "symmetric", "edge", "wrap"),
}
_MOST_ALIGNMENT = 1024
_UNNAMED = (
    Op, ops.Spatial, ops.Windowed, ops.Convolution, ops.Pool, ops.Elementwise, ops.View, ops.Resize, ops.Opaque,
    ops.Composite, ops.Deferred,
)  # fmt: skip
"""The classes whose own name is no operator's kind."""


class _Mistake(Exception):
    pass


def _fail(key: str, problem: str) -> NoReturn:
    raise _Mistake(f"{key}: {problem}")


@cache
def operator_kinds() -> dict[str, type[Op]]:
    """The names by which a target lists operators."""
    kinds = {
        word: cls
        for word, (cls, implied) in spellings().items()
        if cls.__name__ in ops.__all__ and cls not in _UNNAMED and (implied or "function" not in cls.attribute_names())
    }
    return {**kinds, "depthwise_conv": ops.Conv, "resize_nearest": ops.Resize, "resize_linear": ops.Resize}


def parse_target(text: str, origin: str, name: str, find_base: Callable[[str], Target]) -> Target:
    """`origin` names the file in messages, and `name` the target unless the file does."""
    try:
        return _target(tomllib.loads(text), name, find_base)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{origin} is not valid TOML: {error}") from None
    except _Mistake as mistake:
        raise InputError(f"{origin}: {mistake}") from None


def _target(table: dict[str, Any], name: str, find_base: Callable[[str], Target]) -> Target:
    _check_keys(table, _KEYS, "")
    base = Target(name)
    if "extends" in table:
        try:
            base = find_base(_typed(table["extends"], str, "extends"))
        except InputError as error:
            _fail("extends", str(error))

    settings = {key: _value(table[key], kind, key, key) for key, kind in _SETTINGS.items() if key in table}
    if not settings.get("name", name).strip():
        _fail("name", "it is empty")
    if not 1 <= settings.get("channel_alignment", 1) <= _MOST_ALIGNMENT:
        _fail("channel_alignment", f"it must be from 1 to {_MOST_ALIGNMENT}")
    listed = [
        *base.operators,
        *_names(table, "operators", operator_kinds()),
        *_names(table, "foreign_operators", None),
    ]
    dropped = _names(table, "without", listed)
    operators = tuple(kind for kind in dict.fromkeys(listed) if kind not in dropped)
    if not operators:
        _fail("operators", "the NPU takes no operator; list some, or name a target in 'extends'")

    entries = table.get("limits", [])
    if not isinstance(entries, list):
        _fail("limits", "each limit needs a heading with double brackets: [[limits]]")
    limits = [_limit(entry, f"limits[{number}]") for number, entry in enumerate(entries, 1)]
    identity = {"name": name, "description": f"from {base.name}" if "extends" in table else "", **settings}
    return replace(base, **identity, operators=operators, limits=(*base.limits, *limits))


def _limit(table: Any, key: str) -> Limit:
    if not isinstance(table, dict):
        _fail(key, "it must be a table")
    _check_keys(table, ("operators", "when", "require", "reason"), f"{key}.")
    for needed in ("require", "reason"):
        if not table.get(needed):
            _fail(f"{key}.{needed}", "it is missing")
    operators = _names(table, "operators", operator_kinds(), f"{key}.")
    if "operators" in table and not operators:
        _fail(f"{key}.operators", "it is empty; leave it out for a limit on every operator")
    require, when = (_conditions(table.get(part, {}), f"{key}.{part}", operators) for part in ("require", "when"))
    return Limit(operators, require, _typed(table["reason"], str, f"{key}.reason"), when)


def _conditions(table: Any, key: str, operators: Iterable[str]) -> tuple[Condition, ...]:
    if not isinstance(table, dict):
        _fail(key, "it must be a table, such as { stride = { max = 2 } }")
    _check_keys(table, MEASURES, f"{key}.")
    for name in table:
        for kind in operators:
            if not issubclass(operator_kinds()[kind], MEASURES[name].kinds):
                _fail(f"{key}.{name}", f"{kind} has no {name}")
    return tuple(_condition(MEASURES[name], given, f"{key}.{name}") for name, given in table.items())


def _condition(measure: Measure, given: Any, key: str) -> Condition:
    if not isinstance(given, dict):
        allowed: list[Reading] = given if isinstance(given, list) else [given]
        if not allowed:
            _fail(key, "it allows no value")
        return Condition(measure.name, tuple(_value(each, measure.gives, measure.name, key) for each in allowed))
    if measure.gives not in (int, float):
        _fail(key, f"it must be {_TYPE_NAMES[measure.gives]}, not a range")
    _check_keys(given, ("min", "max"), f"{key}.")
    least, most = (
        _typed(given[end], measure.gives, f"{key}.{end}") if end in given else None for end in ("min", "max")
    )
    if not given or (least is not None and most is not None and least > most):
        _fail(key, "it needs a min, a max, or a min that is at most the max")
    return Condition(measure.name, least=least, most=most)


def _names(table: dict[str, Any], key: str, known: Collection[str] | None, prefix: str = "") -> tuple[str, ...]:
    names = tuple(_typed(name, str, prefix + key) for name in _typed(table.get(key, []), list, prefix + key))
    for name in names:
        if known is not None and name not in known:
            _fail(prefix + key, f"unknown operator {name!r}{suggestion(name, known)}")
    return names


def _value(given: Any, kind: type, name: str, key: str) -> Any:
    _typed(given, kind, key)
    if name in _CHOICES and given not in _CHOICES[name]:
        _fail(key, f"{given!r} is not one of {', '.join(_CHOICES[name])}")
    return given


def _typed(given: Any, kind: type, key: str) -> Any:
    if type(given) not in ((int, float) if kind is float else (kind,)) or (type(given) is float and math.isnan(given)):
        _fail(key, f"it must be {_TYPE_NAMES[kind]}, not {given!r}")
    return given


def _check_keys(table: Iterable[str], known: Collection[str], prefix: str) -> None:
    for key in table:
        if key not in known:
            _fail(prefix + key, f"unknown key{suggestion(key, known)}")


def suggestion(name: str, known: Collection[str]) -> str:
    """The end of a message about an unknown name."""
    close = difflib.get_close_matches(name.lower(), list(known), n=1)
    return f"; did you mean {close[0]!r}?" if close else f"; choose from {', '.join(sorted(known))}"
