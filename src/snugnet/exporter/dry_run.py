"""How often each block of an exported module runs, found on this machine whatever the module was compiled for.

A kernel's loops depend on sizes and hardly ever on data. So a copy of the module that keeps only its integer arithmetic
and its branches takes the same path, and touches no tensor. A branch that does depend on data goes each way in turn.
"""

from __future__ import annotations

import ctypes
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from llvmlite import binding

from snugnet.codegen import compiler
from snugnet.codegen.isa import Machine
from snugnet.ir import Array

Block = tuple[str, str]
"""A function and a label. That of the first block is taken as empty."""

_FUNCTION = re.compile(r"^define [^@]*@([\w.]+)\((.*)\)[^()]*\{\n((?s:.*?))^\}", re.MULTILINE)
_NAME = re.compile(r"[%@][\w.]+")
_CALL = re.compile(r"call .*?@([\w.]+)\((.*)\)$")
_ARGUMENT = re.compile(r"(?:[^,()]|\([^()]*\))+")
_OPAQUE = re.compile(r'(?:tail )?call \w+ asm (?:sideeffect )?"", "=r,0"\((.*)\)')
_DECORATION = re.compile(r" #\d+|, ![\w.]+ !\d+|\s*; preds.*|\b(?:inbounds|nuw|nusw|nsw|nonnull|noundef) ")
_PLAIN = re.compile(
    r"(add|sub|mul|[su]div|[su]rem|and|x?or|shl|[al]shr|icmp|select|phi|[sz]ext|trunc|freeze|getelementptr|ptrtoint) "
    r"|(tail )?call .*@llvm\.([su]m(in|ax)|abs|[su](add|sub)\.sat|fsh[lr]|[su]cmp)\.i"
)
_NOT_INTEGERS = re.compile(r"<(\d|vscale)|\b(half|float|double)\b")
_TERMINATORS = ("br ", "switch ", "ret ", "unreachable")


class _Statement(NamedTuple):
    result: str
    text: str

    @property
    def operands(self) -> list[str]:
        return _NAME.findall(self.text)


class _Function(NamedTuple):
    name: str
    parameters: str
    statements: list[_Statement]


def block_counts(module: str, name: str, layers: int) -> tuple[list[Block], Array]:
    """The blocks, and their counts by layer. The module is optimised LLVM assembly, and has hooks."""
    functions = [_parsed(*found) for found in _FUNCTION.findall(module)]
    skeleton = _Skeleton(functions, name)
    definitions = [line for function in functions for line in skeleton.definition(function)]
    variables = re.findall(r"^(@[\w.]+) = ", module, re.MULTILINE)
    table = re.findall(rf'^({skeleton.table} = ).*(constant \[\d+ x i8\] (?:c"[^"]*"|zeroinitializer))', module, re.M)
    text = [
        *(f"{variable} = global i8 0" for variable in {*variables, "@anywhere"} - {skeleton.table}),
        *map("".join, table),
        "@counts = global ptr null\n@layer = global i32 0\n@blocks = global i32 0",
        *definitions,
    ]
    counts = np.zeros((layers + 1, len(skeleton.blocks)), np.int64)
    copy = binding.parse_assembly("\n".join(text))
    copy.verify()
    with binding.create_mcjit_compiler(copy, compiler.new_target_machine(Machine())) as engine:
        engine.finalize_object()
        ctypes.c_void_p.from_address(engine.get_global_value_address("counts")).value = counts.ctypes.data
        ctypes.c_int32.from_address(engine.get_global_value_address("blocks")).value = len(skeleton.blocks)
        entry = next(each for each in functions if each.name in (f"{name}_run", f"{name}_step"))
        pointers = [counts.ctypes.data] * len(_NAME.findall(entry.parameters))
        ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(pointers))(engine.get_function_address(entry.name))(*pointers)
    return skeleton.blocks, counts[:layers]


def _parsed(name: str, parameters: str, body: str) -> _Function:
    body = _OPAQUE.sub(r"freeze \1", _DECORATION.sub("", body))
    # The cases of a switch are on lines of their own.
    lines = re.sub(r"\n(    |  \])", r" \1", body).splitlines()
    pairs = (re.fullmatch(r"(?:(%[\w.]+) = )?(.*)", line.strip()) for line in lines if line)
    return _Function(name, parameters, [_Statement(pair[1] or "", pair[2]) for pair in pairs if pair])


class _Skeleton:
    """Values are pairs of a function and a name. Those in `_tables` point into the arguments, which alone are read."""

    def __init__(self, functions: list[_Function], name: str) -> None:
        self.table, self._hook = f"@{name}.arguments", f"{name}_before_layer"
        self._parameters = {function.name: _NAME.findall(function.parameters) for function in functions}
        self._tables = {(function.name, self.table) for function in functions}
        self._data: set[tuple[str, str]] = set()
        self.blocks: list[Block] = []
        for found, follows in ((self._tables, self._points_into_table), (self._data, self._depends_on_data)):
            size = -1
            while size < len(found):
                size = len(found)
                for function in functions:
                    for statement in function.statements:
                        if statement.result and follows(function.name, statement):
                            found.add((function.name, statement.result))
                        found.update(self._passed(function.name, statement, found))

    def _passed(self, function: str, statement: _Statement, among: set[tuple[str, str]]) -> list[tuple[str, str]]:
        """The parameters to which a call gives one of these values."""
        if not (call := _CALL.search(statement.text)) or call[1] not in self._parameters:
            return []
        pairs = zip(self._parameters[call[1]], _ARGUMENT.findall(call[2]), strict=True)
        return [(call[1], own) for own, given in pairs if any((function, n) in among for n in _NAME.findall(given))]

    def _reads_table(self, function: str, statement: _Statement) -> bool:
        return any((function, operand) in self._tables for operand in statement.operands)

    def _points_into_table(self, function: str, statement: _Statement) -> bool:
        return statement.text.startswith(("getel", "phi", "select", "freeze")) and self._reads_table(
            function, statement
        )

    def _depends_on_data(self, function: str, statement: _Statement) -> bool:
        """Any address will do for a buffer, since loops compare only addresses within one."""
        text = statement.text
        if text.startswith(("alloca", "load ptr")):
            return False
        is_plain = self._reads_table(function, statement) if text.startswith("load") else _PLAIN.match(text)
        return not is_plain or bool(_NOT_INTEGERS.search(text)) or self._is_tainted(function, statement)

    def _is_tainted(self, function: str, statement: _Statement) -> bool:
        return any((function, operand) in self._data for operand in statement.operands)

    def definition(self, function: _Function) -> Iterator[str]:
        name, label, first = function.name, "", len(self.blocks)

        def known(text: str, stand_in: str) -> str:
            return _NAME.sub(lambda found: stand_in if (name, found[0]) in self._data else found[0], text)

        yield f"define void @{name}({function.parameters}) {{"
        for result, text in function.statements:
            call = _CALL.search(text)
            if text.endswith(":"):
                label = text[:-1]
                yield text
            elif text.startswith(_TERMINATORS):
                number = len(self.blocks)
                self.blocks.append((name, label if number > first else ""))
                yield _COUNT.replace("#", str(number))
                yield known(text, f"%odd.{number}" if text.startswith("br") else "0") if "label" in text else "ret void"
            elif call and call[1] == self._hook:
                yield f"store i32 {call[2].split()[-1]}, ptr @layer"
            elif call and call[1] in self._parameters:
                yield f"call void @{call[1]}({known(call[2], 'zeroinitializer')})"
            elif text.startswith(("alloca", "load ptr")):
                yield f"{result} = freeze ptr @anywhere"
            elif result and (name, result) not in self._data:
                yield f"{result} = {text}"
        yield "}"


_COUNT = """\
%layer.# = load i32, ptr @layer
%blocks.# = load i32, ptr @blocks
%row.# = mul i32 %layer.#, %blocks.#
%cell.# = add i32 %row.#, #
%counts.# = load ptr, ptr @counts
%address.# = getelementptr i64, ptr %counts.#, i32 %cell.#
%before.# = load i64, ptr %address.#
%after.# = add i64 %before.#, 1
store i64 %after.#, ptr %address.#
%odd.# = trunc i64 %after.# to i1"""
