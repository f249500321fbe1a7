"""Running a command stream."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import NamedTuple

from snugnet.errors import ModelError, SnugnetError
from snugnet.ir import Array
from snugnet.targets.ethos_u.emulator import memory
from snugnet.targets.ethos_u.emulator.dma import copy
from snugnet.targets.ethos_u.emulator.elementwise import elementwise
from snugnet.targets.ethos_u.emulator.payload import read_payload
from snugnet.targets.ethos_u.emulator.registers import U55_REGISTERS, U85_REGISTERS, WIDE
from snugnet.targets.ethos_u.emulator.resize import resize
from snugnet.targets.ethos_u.emulator.state import State
from snugnet.targets.ethos_u.emulator.windowed import convolve, convolve_depthwise, pool

_STOP, _COPY, _RESIZE, _BRANCH = 0, 16, 7, WIDE | 0x100
_WITHOUT_EFFECT = (1, 17, 18, 19)
"""An interrupt, the two waits, and the switch of the performance counters."""
_OPERATIONS: dict[int, tuple[str, Callable[[State, int], None]]] = {
    2: ("convolution", convolve),
    3: ("depthwise convolution", convolve_depthwise),
    5: ("pool", pool),
    6: ("element-wise operation", elementwise),
    _RESIZE: ("resize", resize),
    _COPY: ("copy", copy),
}
_MOST_BRANCHES = 10_000


class Command(NamedTuple):
    """`offset` is in bytes. `register` is empty unless it sets one."""

    offset: int
    code: int
    value: int
    register: str


class DriverPayload:
    """A payload's commands, all of them known. Raises ModelError or UnsupportedError for any other payload."""

    def __init__(self, payload: Array) -> None:
        self.npu, words = read_payload(payload)
        self._weights: dict[Hashable, Array] = {}
        self._commands: list[Command] = []
        registers = U85_REGISTERS if self.npu.is_u85 else U55_REGISTERS
        others = {_STOP, _BRANCH, *_WITHOUT_EFFECT, *_OPERATIONS} - (set() if self.npu.is_u85 else {_BRANCH, _RESIZE})
        position = 0
        while position < len(words):
            code, value, offset = words[position] & 0xFFFF, words[position] >> 16, 4 * position
            if code not in registers and code not in others:
                raise ModelError(f"its stream has the unknown command {code:#06x} at byte {offset:,}")
            position += 2 if code & WIDE else 1
            if code & WIDE and position <= len(words):
                value = value << 32 | words[position - 1]
            self._commands.append(Command(offset, code, value, registers.get(code, "")))
        if position > len(words) or all(command.code != _STOP for command in self._commands):
            raise ModelError("its stream ends without a stop")
        self._numbers = {command.offset: number for number, command in enumerate(self._commands)}

    @property
    def uses_fast_scratch(self) -> bool:
        """Whether any access is to the region of that name. A chained result has a region's number too."""
        state = State(self.npu, memory.Memory({}), {})
        for command in self._commands:
            if command.register:
                state.registers[command.register] = command.value
            elif command.code in _OPERATIONS and _names_fast_scratch(state):
                return True
        return False

    def run(self, constants: Array, scratch: Array, fast_scratch: Array) -> None:
        """On these regions of bytes."""
        regions = {memory.CONSTANTS: constants, memory.SCRATCH: scratch, memory.FAST_SCRATCH: fast_scratch}
        regions[memory.INTERNAL] = memory.noise(self.npu.internal_bytes)
        state, number, branches = State(self.npu, memory.Memory(regions), self._weights), 0, 0
        while number < len(self._commands):
            offset, code, value, register = self._commands[number]
            number += 1
            if register:
                state.registers[register] = value
            elif code == _STOP:
                return
            elif code in _OPERATIONS:
                _operate(state, code, value, offset)
            elif code == _BRANCH and (state.flag or not value >> 32 & 1):
                if (branches := branches + 1) > _MOST_BRANCHES:
                    raise ModelError(f"its stream has not stopped after {_MOST_BRANCHES:,} branches")
                number = self._numbers.get(value & 0xFFFF_FFFF, len(self._commands))
        raise ModelError("its stream runs beyond its last command")


def _operate(state: State, code: int, parameter: int, offset: int) -> None:
    name, operation = _OPERATIONS[code]
    try:
        if code != _COPY:
            memory.check_size(state.output_shape)
        operation(state, parameter)
    except SnugnetError as error:
        raise type(error)(f"the {name} at byte {offset:,} of its stream: {error}") from None


def _names_fast_scratch(state: State) -> bool:
    registers = state.registers
    maps = [
        name for name in ("ifm", "ifm2", "ofm") if not (state.npu.is_u85 and registers.field(f"{name}_precision", 15))
    ]
    others = ("weight", "scale", "dma_source", "dma_target", "dma_index")
    return any(registers[f"{name}_region"] & 0x107 == memory.FAST_SCRATCH for name in (*maps, *others))
