"""Copies and fills of a few bytes, by the widest loads that the core has."""

from __future__ import annotations

from snugnet.codegen.isa.cortex_m import mve
from snugnet.codegen.kernels.micro.cores import Core
from snugnet.codegen.kernels.micro.memory import load, store, turns
from snugnet.codegen.language import U8, U32, Expr, Type

_TOGETHER = 6


def _carrier(size: int) -> Type:
    return U8.times(size) if size > 4 else Type("u", 8 * size)


def _flipped(value: Expr) -> Expr:
    """Each byte with the other signedness."""
    return value ^ 0x80808080 % (1 << value.type.bits)


def copy(core: Core, target: Expr, source: Expr, size: int, alignment: int, flip: bool = False) -> None:
    """`size` bytes between multiples of `alignment`. The last load may overlap the one before it."""
    unit = min(max(core.unit, min(alignment, 4)), 1 << size.bit_length() - 1)

    def move(target: Expr, source: Expr, count: int) -> None:
        value = load(source, _carrier(count), min(alignment, count))
        store(target, _flipped(value) if flip else value, min(alignment, count))

    for addresses in turns(size // unit, _TOGETHER, (target, unit), (source, unit)):
        move(addresses[0], addresses[1], unit)
    if rest := size % unit:
        last = 1 << (rest - 1).bit_length()
        move(target + (size - last), source + (size - last), last)


def copy_some(core: Core, target: Expr, source: Expr, size: Expr, element: Type, flip: bool) -> None:
    """As `copy`, of a size that is known only at run time and may be 0 or less."""
    function = target.function
    with function.loop(0, size, 16 if core.lanes > 1 else element.size) as offset:
        if core.lanes == 1:
            value = load(source + offset, element)
            store(target + offset, _flipped(value) if flip else value)
        else:
            wanted, zeros = mve("vctp8", Type("u", 1, 16), size - offset), function.constant(U8.times(16), 0)
            value = function.call("llvm.masked.load.v16i8.p0", zeros.type, source + offset, wanted, zeros)
            function.run("llvm.masked.store.v16i8.p0", _flipped(value) if flip else value, target + offset, wanted)


def word_of(value: Expr) -> Expr:
    """A word with the value in each of its bytes or halves."""
    return value.to(Type("u", value.type.bits)).to(U32) * (0x01010101 if value.type.bits == 8 else 0x00010001)


def fill(core: Core, target: Expr, word: Expr, size: int) -> None:
    """From an aligned address, a multiple of `fill_unit` bytes."""
    value = word.splat(core.lanes)
    for (address,) in turns(size // value.type.size, _TOGETHER, (target, value.type.size)):
        store(address, value)


def fill_unit(core: Core) -> int:
    return 4 * core.lanes
