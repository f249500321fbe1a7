"""The types of the kernel language."""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

import numpy as np


class Type(NamedTuple):
    """`kind` is i, u, f or p: signed, unsigned, float or pointer. One lane is a scalar."""

    kind: str
    bits: int
    lanes: int = 1

    @classmethod
    def of(cls, dtype: np.dtype[Any]) -> Type:
        return cls("u" if dtype.kind == "b" else dtype.kind, dtype.itemsize * 8)

    def times(self, lanes: int) -> Type:
        """A vector of this type's element."""
        return Type(self.kind, self.bits, lanes)

    @property
    def element(self) -> Type:
        return self.times(1)

    @property
    def size(self) -> int:
        """In bytes."""
        return self.bits // 8 * self.lanes

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(f"{self.kind}{self.bits // 8}")

    @property
    def limits(self) -> tuple[int, int]:
        half = 1 << (self.bits - 1)
        return (-half, half - 1) if self.kind == "i" else (0, 2 * half - 1)

    @property
    def llvm(self) -> str:
        floats = {16: "half", 32: "float", 64: "double"}
        element = "ptr" if self.kind == "p" else floats[self.bits] if self.kind == "f" else f"i{self.bits}"
        return element if self.lanes == 1 else f"<{self.lanes} x {element}>"

    @property
    def suffix(self) -> str:
        """The type in an intrinsic's name."""
        element = f"{'f' if self.kind == 'f' else 'i'}{self.bits}"
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    def literal(self, value: float) -> str:
        """One element in LLVM's spelling."""
        if self.kind == "f":
            return "0x" + struct.pack(">d", float(self.dtype.type(value))).hex()
        if self.kind == "p":
            return "null"
        half = 1 << (self.bits - 1)
        return str((int(value) + half) % (2 * half) - half)

    def __repr__(self) -> str:
        return f"{self.kind}{self.bits}" + (f"x{self.lanes}" if self.lanes > 1 else "")


BOOL = Type("u", 1)
I8, I16, I32, I64 = (Type("i", bits) for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (Type("u", bits) for bits in (8, 16, 32, 64))
F32, F64 = Type("f", 32), Type("f", 64)
POINTER = Type("p", 0)
