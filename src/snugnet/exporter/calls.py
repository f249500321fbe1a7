"""The calls of a layer, and their arguments as a table of words."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from snugnet.codegen.language import U16, U32, Expr, Function

_MOST_IN_LINE = 12

Caller = Callable[[Expr], None]
"""Emits a call, given the address of its arguments."""


class Calls:
    def __init__(self, function: Function, table: Expr) -> None:
        self.data = bytearray()
        self._function, self._table = function, table

    def emit(self, calls: Sequence[tuple[Caller, tuple[int, ...]]]) -> None:
        """Layers that run depth-first make the same few calls again and again, so those become a loop over a list."""
        f, word = self._function, self._function.word
        if len(calls) <= _MOST_IN_LINE:
            for caller, arguments in calls:
                caller(self._table + self._add(arguments, word.size))
            return
        callers = {caller: number for number, caller in enumerate(dict.fromkeys(caller for caller, _ in calls))}
        start = len(self.data)
        records = {call: self._add([callers[call[0]], *call[1]], word.size) - start for call in dict.fromkeys(calls)}
        entry = U16 if len(self.data) - start < 1 << 16 else U32
        entries = self._table + self._add([records[call] for call in calls], entry.size)
        with f.loop(0, len(calls)) as index:
            record = self._table + start + f.index((entries + index * entry.size).load(entry, aligned=True))
            chosen = record.load(word, aligned=True)
            for caller, number in callers.items():
                with f.when(chosen.equals(number)):
                    caller(record + word.size)

    def _add(self, numbers: Sequence[int], size: int) -> int:
        """The offset at which they now stand."""
        offset = len(self.data)
        self.data += np.array(numbers, np.int64).astype(f"<i{size}").tobytes()
        self.data += bytes(-len(self.data) % self._function.word.size)
        return offset
