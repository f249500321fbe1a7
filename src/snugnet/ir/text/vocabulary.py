"""The words that the printer and the parser share. Those for operators come from their classes."""

from __future__ import annotations

from functools import cache
from typing import Any, get_args, get_type_hints

import numpy as np

from snugnet.ir.graph import Graph
from snugnet.ir.ops import Op
from snugnet.ir.types import DType

WORD = r"[A-Za-z_][A-Za-z0-9_./]*"
LITERALS = {"true": True, "false": False, "none": None, "inf": float("inf"), "nan": float("nan")}
UNWRITTEN = ("bind", "define")
"""The attributes that are functions."""
RESERVED = frozenset({"graph", "return", *LITERALS})

_SHORT_DTYPES = {
    f"{kind}{8 * size}": np.dtype(f"{kind}{size}")
    for kind, sizes in (("i", (1, 2, 4, 8)), ("u", (1, 2, 4, 8)), ("f", (2, 4, 8)))
    for size in sizes
}
_SHORT_NAMES = {dtype: name for name, dtype in _SHORT_DTYPES.items()}


def dtype_word(dtype: DType) -> str:
    return _SHORT_NAMES.get(dtype) or str(dtype)


def dtype_of(word: str) -> DType:
    return _SHORT_DTYPES[word] if word in _SHORT_DTYPES else np.dtype(word)


@cache
def field_types(cls: type[Op]) -> dict[str, Any]:
    return get_type_hints(cls, localns={"Graph": Graph})


def spellings() -> dict[str, tuple[Any, dict[str, Any]]]:
    """Each operator's word, with its class and the attributes that the word implies."""
    classes = [Op]
    for cls in classes:
        classes.extend(cls.__subclasses__())
    words: dict[str, tuple[Any, dict[str, Any]]] = {}
    for cls in classes:
        words.setdefault(cls.mnemonic(), (cls, {}))
        if "function" in cls.attribute_names():
            for function in get_args(field_types(cls)["function"]):
                probe = cls.__new__(cls)
                vars(probe)["function"] = function
                words.setdefault(probe.kind, (cls, {"function": function}))
    return words
