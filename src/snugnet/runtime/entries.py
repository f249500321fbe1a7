"""Plans in the disk cache. An entry is one block, whose arrays are used where they were read."""

from __future__ import annotations

import io
import pickle
from typing import Any

import numpy as np

from snugnet.codegen.cache import IMAGES
from snugnet.plan import blocks

_WORD = np.dtype("<u8")


def write(key: str, item: object) -> None:
    """The count of parts and their sizes, and then each part, aligned: the pickle first, and the arrays."""
    from snugnet.ir.flat import FlatPickler

    stream, buffers = io.BytesIO(), list[pickle.PickleBuffer]()
    FlatPickler(stream, protocol=5, buffer_callback=buffers.append).dump(item)
    parts = [stream.getbuffer(), *(buffer.raw() for buffer in buffers)]
    table = np.array([len(parts), *map(len, parts)], _WORD).tobytes()
    pieces = [piece for part in (memoryview(table), *parts) for piece in (part, bytes(-len(part) % blocks.ALIGNMENT))]
    IMAGES.write(key, *pieces)
    IMAGES.trim()


def read(key: str) -> Any:
    """None if there is no entry that can be trusted."""
    content = IMAGES.read(key, lambda size: blocks.allocate(size).data)
    if content is None:
        return None
    count = int(np.frombuffer(content, _WORD, 1)[0])
    parts, start = [], 0
    for size in ((1 + count) * _WORD.itemsize, *np.frombuffer(content, _WORD, count, _WORD.itemsize).tolist()):
        parts.append(content[start : start + size])
        start += size + -size % blocks.ALIGNMENT
    return pickle.loads(parts[1], buffers=parts[2:])
