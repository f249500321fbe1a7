"""Loads, stores and loops, in forms from which LLVM makes tight code for a core with few registers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from snugnet.codegen.language import Expr, Index, Type


def load(address: Expr, kind: Type, alignment: int = 0) -> Expr:
    """From a multiple of `alignment`, or of the element's size. Helium's word-aligned loads reach four times as far."""
    return address.function.emit(kind, f"load {kind.llvm}, {address}, align {alignment or kind.element.size}")


def store(address: Expr, value: Expr, alignment: int = 0) -> None:
    address.function.statement(f"store {value}, {address}, align {alignment or value.type.element.size}")


def fence(values: Sequence[Expr]) -> None:
    """Have these computed here, and no later load done before. Left alone, LLVM loads ahead until it spills."""
    classes = ["w" if value.lanes > 1 else "r" for value in values]
    constraints, operands = ",".join([*classes, "~{memory}"]), ", ".join(map(str, values))
    values[0].function.statement(f'call void asm sideeffect "", "{constraints}"({operands})')


@contextmanager
def walk(count: Index, *cursors: tuple[Expr, int]) -> Iterator[list[Expr]]:
    """Loop `count` times, and at least once, with addresses that each start somewhere and advance by a step.

    The addresses are hidden from LLVM, which would otherwise keep a register for each offset from them. The first
    one, whose step is not 0, also ends the loop.
    """
    if isinstance(count, int) and count == 1:
        yield [start for start, _ in cursors]
        return
    function = cursors[0][0].function
    end = (cursors[0][0] + count * cursors[0][1]).opaque()
    variables = [function.variable(start) for start, _ in cursors]
    with function.repeat() as stop_if:
        addresses = [variable.get() for variable in variables]
        yield addresses
        following = [(address + step).opaque() for address, (_, step) in zip(addresses, cursors, strict=True)]
        for variable, address in zip(variables, following, strict=True):
            variable.set(address)
        stop_if(following[0].equals(end))


def turns(count: int, together: int, *cursors: tuple[Expr, int]) -> Iterator[list[Expr]]:
    """The addresses of `walk` for a known `count`, in a loop that does up to `together` in each turn.

    The caller emits a body for each list that it is given.
    """
    starts = [start for start, _ in cursors]
    looped = 0
    if count > together + together // 2:
        together = next((n for n in range(together, together // 2, -1) if count % n == 0), together)
        looped = count - count % together
        with walk(count // together, *((start, step * together) for start, step in cursors)) as addresses:
            for number in range(together):
                yield [address + number * step for address, (_, step) in zip(addresses, cursors, strict=True)]
    for number in range(looped, count):
        yield [start + number * step for start, (_, step) in zip(starts, cursors, strict=True)]
