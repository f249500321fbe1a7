"""What all kernels share: one signature, named arguments, and loops over runs of elements."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from snugnet.codegen.isa import Isa
from snugnet.codegen.language import F32, I32, POINTER, Expr, Function, Index, Type

Numbers = dict[str, int]
Body = Callable[[Expr, int], None]
"""Emits the work on some elements, given the index of the first and their count."""


class Frame(Function):
    """The body of `void kernel(word *arguments, char **regions, word first, word last, char *scratch)`.

    It does the work items from `first` up to `last`. The arguments are a region and an offset for each pointer,
    and then the numbers.
    """

    def __init__(self, name: str, isa: Isa, pointers: tuple[str, ...], numbers: tuple[str, ...]) -> None:
        super().__init__(name, isa.word, [POINTER, POINTER, isa.word, isa.word, POINTER])
        self.isa = isa
        self._arguments, self._regions, self.first, self.last, self.scratch = self.parameters
        self._pointers = pointers
        self._numbers = numbers
        self._loaded: dict[str, Expr] = {}
        self._prefix = ""
        self._rounds_down = False

    def _argument(self, position: int) -> Expr:
        return (self._arguments + position * self.word.size).load(self.word, aligned=True)

    @contextmanager
    def scope(self, prefix: str, **pointers: Expr) -> Iterator[None]:
        """For a kernel within this one: its arguments' names start with `prefix`, and `pointers` are given to it."""
        self._prefix = prefix
        self._loaded.update({prefix + name: pointer for name, pointer in pointers.items()})
        yield
        self._prefix = ""

    def pointer(self, name: str) -> Expr:
        name = self._prefix + name
        if name not in self._loaded:
            with self.at_entry():
                position = 2 * self._pointers.index(name)
                region = (self._regions + self._argument(position) * self.word.size).load(POINTER, aligned=True)
                self._loaded[name] = region + self._argument(position + 1)
        return self._loaded[name]

    def size(self, name: str) -> Expr:
        """A number as wide as a pointer."""
        name = self._prefix + name
        if name not in self._loaded:
            with self.at_entry():
                self._loaded[name] = self._argument(2 * len(self._pointers) + self._numbers.index(name))
        return self._loaded[name]

    def integer(self, name: str) -> Expr:
        return self.size(name).to(I32)

    def real(self, name: str) -> Expr:
        """A number that was passed through `float_bits`."""
        return self.integer(name).view(F32)

    def round_down(self) -> None:
        """Let all the kernel's floats, and `Isa.round`, round towards −∞."""
        if not self._rounds_down:
            with self.at_entry():
                restore = self.isa.round_down(self)
            with self.at_exit():
                restore()
            self._rounds_down = True

    def fma(self, value: Expr, factor: Expr, addend: Expr) -> Expr:
        """value · factor + addend, rounded once."""
        return self.call(f"llvm.fma.{value.type.suffix}", value.type, value, value.like(factor), value.like(addend))

    def floor_fma(self, first: Expr, factor: Expr, second: Expr, other_factor: Expr, addend: Expr) -> Expr:
        """floor(first · factor + (second · other_factor + addend)), by `round_down`."""
        self.round_down()
        return self.isa.round(self.fma(first, factor, self.fma(second, other_factor, addend)))

    def cut(self, value: Expr, element: Type) -> Expr | None:
        return self.isa.cut(value, element)

    def vector_lanes(self, element: Type) -> int:
        return max(1, self.isa.lanes * 4 // element.size)

    def sweep(self, count: Index, lanes: int, body: Body) -> None:
        """Visit each of `count` elements once, `lanes` at a time for as long as that many are left."""
        if isinstance(count, int):
            whole = count - count % lanes
            self._whole_vectors(whole, lanes, body)
            if count > whole:
                body(self.index(whole), count - whole)
            return
        done: Index = 0
        for width in _narrowing(lanes):
            stop = count - count % width if width > 1 else count
            with self.loop(done, stop, width) as start:
                body(start, width)
            done = stop

    def cover(self, count: Index, lanes: int, body: Body) -> None:
        """As `sweep`, but faster, since the last vector overlaps the one before: `body` must bear a repeat."""
        if isinstance(count, int):
            lanes = min(lanes, 1 << count.bit_length() - 1) if count else 1
            self._whole_vectors(count - count % lanes, lanes, body)
            if rest := count % lanes:
                last = min(lanes, 1 << (rest - 1).bit_length())
                body(self.index(count - last), last)
        elif lanes == 1:
            self.sweep(count, 1, body)
        else:
            with self.branch(count >= lanes) as (long, short):
                with long:
                    with self.loop(0, count - lanes, lanes) as start:
                        body(start, lanes)
                    body(count - lanes, lanes)
                with short:
                    self.cover(count, _narrowing(lanes)[1], body)

    def _whole_vectors(self, count: int, lanes: int, body: Body) -> None:
        if count <= 4 * lanes:
            for first in range(0, count, lanes):
                body(self.index(first), lanes)
        else:
            with self.loop(0, count, lanes) as start:
                body(start, lanes)


def _narrowing(lanes: int) -> list[int]:
    return [lanes, lanes // 4, 1] if lanes >= 32 else [lanes, 1] if lanes > 1 else [1]


@dataclass(frozen=True)
class Kernel:
    """All that a kernel's code depends on. Whatever changes with the image's size is an argument instead."""

    def emit(self, k: Frame) -> None:
        raise NotImplementedError

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    def leads(self, numbers: Numbers, items: int) -> dict[str, int]:
        """For each pointer whose tensor the output may lie over on one thread, how many bytes earlier it must start.

        A lead of 0 is working in place. A tensor that is not named may be visited in any order.
        """
        return {}


class Routine(NamedTuple):
    """A kernel with the order of its arguments."""

    kernel: Kernel
    pointers: tuple[str, ...]
    numbers: tuple[str, ...]

    def generate(self, name: str, isa: Isa) -> Function:
        frame = Frame(name, isa, self.pointers, self.numbers)
        self.kernel.emit(frame)
        return frame


def float_bits(value: float | np.floating) -> int:
    return int(np.float32(value).view(np.int32))


def ceil_div(count: int, step: int) -> int:
    return -(-count // step)


def round_up(count: int, step: int) -> int:
    return ceil_div(count, step) * step


class Launch(NamedTuple):
    """The arguments that depend on sizes, the count of work items, and the scratch bytes of one thread."""

    numbers: Numbers
    items: int
    scratch: int = 0


def even_share(count: int, most: int, threads: int, step: int = 1) -> int:
    """The size, a multiple of `step` and about `most` at the most, of pieces that `threads` can share evenly."""
    pieces = -(-count // (max(most, 1) * threads)) * threads
    return -(-count // (pieces * step)) * step
