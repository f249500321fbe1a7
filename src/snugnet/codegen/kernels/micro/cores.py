"""What the kernels for microcontrollers ask of each kind of core: its tiles, its products and its roundings."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from snugnet.codegen.isa import Isa
from snugnet.codegen.isa.cortex_m import Dsp, Helium, Thumb1, halves, mve
from snugnet.codegen.isa.scalar import Scalar
from snugnet.codegen.kernel import ceil_div
from snugnet.codegen.kernels.micro.memory import load, store
from snugnet.codegen.language import I8, I16, I32, U8, U32, Expr, Type

Operands = list[Expr]
"""The registers that hold one step's inputs or weights."""


@dataclass(frozen=True)
class Core:
    """A plain scalar core. A dense tile goes through its inputs in *steps*, each a few of one pixel's inputs."""

    registers: int = 14
    lean: bool = False
    """Whether the layer does so little of the model's work that short code matters more."""

    lanes: ClassVar[int] = 1
    unit: ClassVar[int] = 1
    """The most bytes that one load takes from any address."""
    taps_together: ClassVar[int] = 1
    """The adjacent taps in one depthwise product."""
    unrolled: ClassVar[int] = 84
    """About the most instructions in a turn of an inner loop."""
    finishing: ClassVar[float] = 8
    """About the instructions from a sum to a stored output."""

    def operand(self, source: Type, lone: bool) -> Type:
        """The type in which a dense layer multiplies its inputs. Those of a `lone` pixel are read where they lie."""
        return Type("i" if lone else "u", source.bits)

    def panel(self, operand: Type) -> Type | None:
        """The type in which a tile's inputs are first laid out step by step, unless they are read where they lie."""
        return operand

    def steps(self, depth: int, operand: Type) -> list[int]:
        """The inputs in each step. The last may take in more than there are."""
        return [1] * depth

    def order(self, operand: Type) -> list[int]:
        """The input that each of a few adjacent weights belongs to."""
        return [0]

    def filters(self, lone: bool, nibbles: bool) -> int:
        """Of a dense tile. Two filters share the bytes of 4-bit weights."""
        return 4 if lone or self.registers > 16 else 2

    def pixels(self, filters: int) -> int:
        """The most in a dense tile."""
        return 4

    def step_cost(self, pixels: int, filters: int) -> float:
        """In instructions."""
        return pixels + filters + pixels * filters * (1 if self.registers <= 16 else 2)

    def inputs(self, address: Expr, kind: Type, count: int, alignment: int) -> Operands:
        return [load(address, kind).to(I32)]

    def laid(self, address: Expr, kind: Type, count: int) -> Operands:
        """As `inputs`, from the panel."""
        return self.inputs(address, kind, count, kind.size)

    def lay(self, address: Expr, operands: Operands, kind: Type) -> None:
        store(address, operands[0].to(kind))

    def cell(self, address: Expr, count: int, operand: Type) -> Expr:
        """The bytes with one filter's weights for a step, with their signs."""
        return load(address, I8).to(I32)

    def nibbles(self, cell: Expr) -> list[Expr]:
        """The cells in the lower and in the upper nibbles, times 16."""
        return [(cell.to(I8) << 4).to(cell.type), cell & -16]

    def weights(self, cell: Expr) -> Operands:
        return [cell]

    def multiply(self, total: Expr, inputs: Operands, weights: Operands) -> Expr:
        return total + inputs[0] * weights[0]

    def channels(self, count: int) -> int:
        """Those that a depthwise tile has, of `count`. None are left to another kernel."""
        return 1

    def columns(self) -> int:
        """The most pixels of a depthwise tile."""
        return 6

    def taps_held(self, stride: int) -> int:
        """How many of a depthwise row's weights stay in registers, so that each input is loaded once for all."""
        return 3 if self.registers <= 16 else 7

    def tap(self, address: Expr, kind: Type, channels: int) -> Expr:
        """One operand of a depthwise product."""
        return load(address, kind).to(I32)

    def tap_products(self, totals: Sequence[Expr], inputs: Expr, weights: Expr) -> list[Expr]:
        return [self.multiply(totals[0], [inputs], [weights])]

    def tap_cost(self, channels: int) -> float:
        """In instructions, with its share of the loads."""
        return 1.8 if self.registers <= 16 else 2.6


@dataclass(frozen=True)
class Thumb1Core(Core):
    """Eight registers can load and multiply. A product takes an operand's place, and signed loads have no offset."""

    unrolled: ClassVar[int] = 112
    finishing: ClassVar[float] = 40

    def filters(self, lone: bool, nibbles: bool) -> int:
        return 2 if lone or nibbles else 1

    def pixels(self, filters: int) -> int:
        return 4 // filters

    def step_cost(self, pixels: int, filters: int) -> float:
        return 2 * filters + 3 * pixels * filters

    def columns(self) -> int:
        return 3

    def taps_held(self, stride: int) -> int:
        return 1

    def tap_cost(self, channels: int) -> float:
        return 3.5


@dataclass(frozen=True)
class DspCore(Core):
    """Inputs are widened once, into the panel, and each word of weights once for all of a tile's pixels."""

    unit: ClassVar[int] = 4
    taps_together: ClassVar[int] = 2
    unrolled: ClassVar[int] = 96
    finishing: ClassVar[float] = 7

    def operand(self, source: Type, lone: bool) -> Type:
        return Type("i", source.bits)

    def panel(self, operand: Type) -> Type | None:
        return I16

    def steps(self, depth: int, operand: Type) -> list[int]:
        return [4] * ceil_div(depth, 4)

    def order(self, operand: Type) -> list[int]:
        """`sxtb16` takes every other byte, of the weights and of 8-bit inputs alike."""
        return [0, 1, 2, 3] if operand.bits == 8 else [0, 2, 1, 3]

    def filters(self, lone: bool, nibbles: bool) -> int:
        return 4 if lone else 2 if nibbles else 1

    def pixels(self, filters: int) -> int:
        return 6 if filters == 1 else 2

    def step_cost(self, pixels: int, filters: int) -> float:
        return pixels + 3 * filters + 2 * pixels * filters

    def inputs(self, address: Expr, kind: Type, count: int, alignment: int) -> Operands:
        words = [load(address + offset, I32, min(alignment, 4)) for offset in range(0, 4 * kind.size, 4)]
        return words if kind.bits == 16 else halves((words[0] ^ 0x80808080 * (kind == U8)).view(I8))

    def laid(self, address: Expr, kind: Type, count: int) -> Operands:
        return self.inputs(address, kind, count, 4)

    def lay(self, address: Expr, operands: Operands, kind: Type) -> None:
        for number, word in enumerate(operands):
            store(address + 4 * number, word)

    def cell(self, address: Expr, count: int, operand: Type) -> Expr:
        return load(address, U32)

    def nibbles(self, cell: Expr) -> list[Expr]:
        return [cell << 4 & 0xF0F0F0F0, cell & 0xF0F0F0F0]

    def weights(self, cell: Expr) -> Operands:
        return halves(cell.view(I8))

    def multiply(self, total: Expr, inputs: Operands, weights: Operands) -> Expr:
        for pair in zip(inputs, weights, strict=True):
            total = total.function.call("llvm.arm.smlad", I32, *pair, total)
        return total

    def tap(self, address: Expr, kind: Type, channels: int) -> Expr:
        return load(address, I32, 2)

    def tap_cost(self, channels: int) -> float:
        return 1.25


@dataclass(frozen=True)
class HeliumCore(Core):
    """`vmlava` adds the products of two vectors to an even register, of which there are eight."""

    lanes: ClassVar[int] = 4
    unit: ClassVar[int] = 16
    unrolled: ClassVar[int] = 72
    finishing: ClassVar[float] = 2.7

    def operand(self, source: Type, lone: bool) -> Type:
        return Type("i", source.bits)

    def panel(self, operand: Type) -> Type | None:
        return None

    def steps(self, depth: int, operand: Type) -> list[int]:
        """Loads widen at no cost, which makes a shorter last step."""
        whole, rest = divmod(depth, 16 // operand.size)
        return [16 // operand.size] * whole + [max(4, 1 << (rest - 1).bit_length())] * (rest > 0)

    def filters(self, lone: bool, nibbles: bool) -> int:
        return 4

    def step_cost(self, pixels: int, filters: int) -> float:
        return pixels * (1 + (pixels > 2)) + filters + pixels * filters

    def inputs(self, address: Expr, kind: Type, count: int, alignment: int) -> Operands:
        return [load(address, kind.times(count), min(alignment, 4)).to(Type("i", 128 // count))]

    def cell(self, address: Expr, count: int, operand: Type) -> Expr:
        return load(address, I8.times(count), 4).to(Type("i", 128 // count))

    def nibbles(self, cell: Expr) -> list[Expr]:
        spare = cell.type.bits - 8
        return [cell << spare + 4 >> spare, cell & -16]

    def multiply(self, total: Expr, inputs: Operands, weights: Operands) -> Expr:
        return mve(f"vmldava.{inputs[0].type.suffix}", I32, 0, 0, 0, total, inputs[0], weights[0])

    def channels(self, count: int) -> int:
        return 0 if count < 4 else 4 if count < 8 or count in (12, 20) else 8

    def columns(self) -> int:
        return 2

    def taps_held(self, stride: int) -> int:
        """Two at a time, in fact, as they slide along the row."""
        return 16 if stride == 1 else 1

    def tap(self, address: Expr, kind: Type, channels: int) -> Expr:
        return load(address, kind.times(channels), 4).to(I16 if channels == 8 else I32)

    def tap_products(self, totals: Sequence[Expr], inputs: Expr, weights: Expr) -> list[Expr]:
        """Of eight channels, the even and the odd ones have a vector each."""
        if len(totals) == 1:
            return [totals[0] + inputs * weights]
        return [
            total + mve("vmull.v4i32.v8i16", total.type, inputs, weights, 0, top) for top, total in enumerate(totals)
        ]

    def tap_cost(self, channels: int) -> float:
        return 5.3 if channels == 8 else 3.3


def core_of(isa: Isa) -> Core | None:
    """None for a back end that these kernels do not serve."""
    for kind, core in ((Helium, HeliumCore), (Dsp, DspCore), (Thumb1, Thumb1Core)):
        if isinstance(isa, kind):
            return core()
    return Core(isa.registers) if isinstance(isa, Scalar) and isa.lanes == 1 else None
