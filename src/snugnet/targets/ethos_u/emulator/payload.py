"""What the driver is handed: the NPU that a stream was compiled for, and its commands."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from snugnet.errors import ModelError, SnugnetError, UnsupportedError
from snugnet.ir import Array, Op
from snugnet.targets.ethos_u.hardware import ACCELERATORS, is_u85

_MAGIC = b"COP1"
_CONFIGURATION, _STREAM, _PADDING = 1, 2, 5
_PRODUCTS = ("u55", "u65", "u85")


@dataclass(frozen=True)
class Npu:
    product: str
    macs: int
    internal_bytes: int
    """Of one core's own RAM, as far as a stream can address it."""

    @classmethod
    def of(cls, word: int) -> Npu:
        number, macs = word >> 28, 1 << (word & 15)
        product = _PRODUCTS[number] if number < len(_PRODUCTS) else ""
        if (name := f"ethos-{product}-{macs}") not in ACCELERATORS:
            raise UnsupportedError(f"it is for an unknown NPU, with the configuration {word:#010x}")
        kib = 2 if is_u85(name) else (word >> 8 & 255) // ACCELERATORS[name].cores
        return cls(product, macs, kib << 10)

    @property
    def name(self) -> str:
        return f"ethos-{self.product}-{self.macs}"

    @property
    def is_u85(self) -> bool:
        return self.product == "u85"

    @property
    def cores(self) -> int:
        return ACCELERATORS[self.name].cores


def npu_name(op: Op) -> str | None:
    """Of the NPU that one of Vela's operators is for. None if its payload does not say."""
    try:
        return read_payload(op.input.data)[0].name if op.inputs and op.input.data is not None else None
    except SnugnetError:
        return None


def read_payload(payload: Array) -> tuple[Npu, list[int]]:
    """The NPU, and the words of the command stream."""
    content = payload.tobytes()
    if content[:4] == b"COP2":
        raise UnsupportedError("its payload has the format COP2, and only Vela's default, COP1, is read")
    if content[:4] != _MAGIC or len(content) % 4:
        raise ModelError("its payload is not an Ethos-U command stream")
    words: list[int] = np.frombuffer(content, "<u4").tolist()
    npu, position = None, 1
    while position < len(words):
        word, position = words[position], position + 1
        if word & 255 == _CONFIGURATION and position < len(words):
            npu, position = Npu.of(words[position]), position + 2
        elif word & 255 == _STREAM and npu is not None:
            length = word >> 16 | (word >> 8 & 255) << 16
            if position + length > len(words):
                raise ModelError(f"its command stream is cut short: {len(words) - position:,} of {length:,} words")
            return npu, words[position : position + length]
        elif word & 255 != _PADDING:
            raise ModelError(f"its payload is damaged at byte {4 * position - 4}")
    raise ModelError("its payload holds no command stream")
