"""An image as one module of LLVM assembly: its kernels, its constants, and the functions that C calls.

`run` calls the kernels by name and the tables hold no addresses, so nothing is writable or needs relocating.
"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

from snugnet.codegen.compiler import module_text
from snugnet.codegen.isa import Isa
from snugnet.codegen.kernel import Frame, Routine
from snugnet.codegen.language import I32, POINTER, Expr, Function
from snugnet.exporter.calls import Caller, Calls
from snugnet.exporter.layers import layer_numbers
from snugnet.exporter.settings import ExportSettings
from snugnet.exporter.state import reset_function
from snugnet.plan.image import Image, LinkedCall, Region

_MARKER = hashlib.sha256(b"where snugnet's constants go").digest()


class _SharedFrame(Frame):
    """A kernel for some known calls. The arguments on which they agree are compiled in, and the others are passed."""

    def __init__(self, name: str, isa: Isa, routine: Routine, calls: Sequence[LinkedCall]) -> None:
        self._example = calls[0].arguments
        super().__init__(name, isa, routine.pointers, routine.numbers)
        columns = zip(*(call.arguments for call in calls), strict=True)
        self.passed = [position for position, column in enumerate(columns) if len(set(column)) > 1]
        routine.kernel.emit(self)

    def _argument(self, position: int) -> Expr:
        if position in self.passed:
            return super()._argument(self.passed.index(position))
        return self.index(self._example[position])


class Module:
    """The image must have no fallbacks and no tables.

    As text the weights would take LLVM many times their size. So it compiles a blank, which `fill` then writes over.
    """

    def __init__(self, image: Image, isa: Isa, settings: ExportSettings) -> None:
        name, sections = settings.name, settings.sections
        self._image, self._isa, self._name, self._settings = image, isa, name, settings
        self._arguments = bytearray()
        sharers = defaultdict(list)
        for routine, call in zip(image.routines, image.calls, strict=True):
            sharers[routine].append(call)
        kernels = {
            routine: _SharedFrame(f"{name}.{routine.kernel.name}{number}", isa, routine, calls)
            for number, (routine, calls) in enumerate(sharers.items())
        }
        functions, initial = [self._init(), self._run(kernels)], b""
        if image.state is not None:
            reset, initial = reset_function(name, isa.word, image.state)
            functions.append(reset)
        parts = [
            module_text(functions, list(kernels.values()), sections.code),
            self._data(f"{name}.arguments", "internal constant", _array(self._arguments), isa.word.size),
        ]
        if image.state is not None:
            parts.append(self._data(f"{name}.initial", "internal constant", _array(initial), 4))
        for symbol, array in settings.self_test.arrays(name) if settings.self_test else ():
            parts.append(self._data(symbol, "constant", _array(array.tobytes()), max(array.itemsize, 4)))
        self._code = "\n".join(parts)

    def _data(self, symbol: str, kind: str, value: str, alignment: int) -> str:
        section = self._settings.sections.weights
        placement = f', section "{section}"' if section else ""
        return f"@{symbol} = {kind} {value}{placement}, align {alignment}"

    @property
    def _is_blank(self) -> bool:
        return self._image.constants.size > len(_MARKER)

    def text(self, *, blank: bool) -> str:
        constants = self._image.constants
        if blank and self._is_blank:
            rest = f"[{constants.size - len(_MARKER)} x i8]"
            value = f"<{{[{len(_MARKER)} x i8], {rest}}}> <{{{_array(_MARKER)}, {rest} zeroinitializer}}>"
        else:
            value = _array(constants.tobytes())
        kind = "internal externally_initialized constant"
        return "\n".join([self._code, self._data(f"{self._name}.constants", kind, value, self._image.alignment)])

    def fill(self, object_code: bytes) -> bytes:
        """The object of the blank text, with the constants in their place."""
        start, constants = object_code.find(_MARKER), self._image.constants
        # LLVM drops constants that no kernel reads.
        if not self._is_blank or start < 0:
            return object_code
        view = memoryview(object_code)
        return b"".join([view[:start], constants.data, view[start + constants.size :]])

    def _clear_fault(self, arena: Expr) -> None:
        if self._image.fault_offset is not None:
            (arena + self._image.fault_offset).store(arena.function.constant(I32, 0))

    def _init(self) -> Function:
        f = Function(f"{self._name}_init", self._isa.word, [POINTER])
        self._clear_fault(f.parameters[0])
        return f

    def _run(self, kernels: dict[Routine, _SharedFrame]) -> Function:
        image, word = self._image, self._isa.word
        has_state = image.state is not None
        f = Function(f"{self._name}_{'step' if has_state else 'run'}", word, [POINTER] * (3 + has_state))
        arena, *state, sources, targets = f.parameters
        arrays = [sources + n * word.size for n in range(len(image.inputs))]
        arrays += [targets + n * word.size for n in range(len(image.outputs))]
        starts: dict[int, Expr] = {Region.ARENA: arena, Region.CONSTANTS: Expr(f, POINTER, f"@{self._name}.constants")}
        starts |= {number: array.load(POINTER, aligned=True) for number, array in enumerate(arrays, Region.ARRAYS)}
        starts |= dict(zip([Region.STATE], state, strict=False))
        regions = f.stack(word.times(Region.ARRAYS + len(arrays)))
        for number, start in starts.items():
            (regions + int(number) * word.size).store(start)
        self._clear_fault(arena)
        calls, owners = Calls(f, Expr(f, POINTER, f"@{self._name}.arguments")), layer_numbers(image)

        @cache
        def caller(kernel: str, items: int, scratch: int, hooked: int | None) -> Caller:
            def call(arguments: Expr) -> None:
                with self._hooks(f, hooked):
                    f.run(kernel, arguments, regions, f.index(0), f.index(items), arena + scratch)

            return call

        def listed(place: int, in_turns: bool) -> tuple[Caller, tuple[int, ...]]:
            kernel, call = kernels[image.routines[place]], image.calls[place]
            hooked = owners[place] if in_turns and self._settings.hooks else None
            return caller(kernel.name, call.items, call.scratch, hooked), tuple(
                call.arguments[n] for n in kernel.passed
            )

        for span in image.layers:
            if span.stop > span.first:
                with self._hooks(f, None if span.parts else owners[span.first]):
                    calls.emit([listed(place, bool(span.parts)) for place in range(span.first, span.stop)])
        self._arguments = calls.data
        return f

    @contextmanager
    def _hooks(self, f: Function, layer: int | None) -> Iterator[None]:
        numbers = [f.constant(I32, layer)] if self._settings.hooks and layer is not None else []
        for number in numbers:
            f.run(f"{self._name}_before_layer", number)
        yield
        for number in numbers:
            f.run(f"{self._name}_after_layer", number)


def _array(data: bytes | bytearray) -> str:
    escaped = "\\" + data.hex("\\") if data else ""
    return f'[{len(data)} x i8] c"{escaped}"'
