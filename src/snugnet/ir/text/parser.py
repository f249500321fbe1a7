"""From text to a graph."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, Literal, NoReturn, get_args, get_origin

import numpy as np

from snugnet.errors import UnsupportedError
from snugnet.ir import limits
from snugnet.ir.graph import Graph
from snugnet.ir.inference import output_types
from snugnet.ir.ops import Activation, Op
from snugnet.ir.text.tokens import Tokens
from snugnet.ir.text.vocabulary import LITERALS, UNWRITTEN, dtype_of, field_types, spellings
from snugnet.ir.types import Array, Dim, DType, Quant, Shape, TensorType, value_range
from snugnet.ir.validation import validate
from snugnet.ir.value import Value

_Name = tuple[str, int]
_Scope = dict[_Name, Value]


def parse(text: str, *, check: bool = True) -> Graph:
    """The graph that `text` describes, validated unless `check` is false. Raises ModelError, naming the line."""
    parser = _Parser(text)
    try:
        graph = parser.graph(end="")
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        parser.fail(str(error))
    if check:
        validate(graph)
    return graph


@dataclass(frozen=True)
class _StatedType:
    """The parts of a type that the text gives."""

    dtype: DType | None = None
    quant: Quant | None = None
    has_shape: bool = False
    shape: Shape | None = None
    resizable: frozenset[int] = frozenset()

    def whole(self) -> TensorType | None:
        if self.dtype is None or not self.has_shape:
            return None
        return TensorType(self.dtype, self.shape, self.quant, self.resizable)


@dataclass(frozen=True)
class _Random:
    seed: int = 0
    low: float | None = None
    high: float | None = None

    def draw(self, dtype: DType, shape: tuple[int, ...]) -> Array:
        """By default floats lie in ±1, bytes span their type (int8 without −128) and wider integers lie in ±1000."""
        least, most = value_range(dtype)
        reach = 1 if dtype.kind == "f" else most if dtype.itemsize == 1 else 1000
        low = max(least, -reach) if self.low is None else self.low
        high = reach if self.high is None else self.high
        rng = np.random.default_rng(self.seed)
        if dtype.kind == "f":
            return np.asarray(rng.uniform(low, high, shape), dtype)
        return np.asarray(rng.integers(int(low), int(high), shape, endpoint=True), dtype)


def _unbound(inputs: Sequence[Value]) -> NoReturn:
    raise UnsupportedError("the text form does not say how this operator is computed")


class _Parser(Tokens):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._spellings = spellings()

    def graph(self, end: str) -> Graph:
        graph = Graph()
        scope: _Scope = {}
        self.skip_lines()
        while not self.accept(end):
            if self.accept("graph"):
                graph.name = self.word()
            elif self.accept("return"):
                graph.outputs += self.separated(lambda: self._operand(scope)) if self.at_word() else []
            else:
                self._definition(graph, scope)
            if self.peek().text not in ("\n", end):
                self.unexpected("the end of the line")
            self.skip_lines()
        return graph

    def _definition(self, graph: Graph, scope: _Scope) -> None:
        names = self.separated(self._name) if self.at_word() else []
        self.expect("=")
        word = self.word()
        if word in ("input", "const") and len(names) == 1:
            values = [self._input(graph) if word == "input" else self._constant()]
        else:
            op = self._operator(word, scope, len(names))
            graph.add(op)
            values = op.outputs
        for name, value in zip(names, values, strict=True):
            if name in scope:
                self.fail(f"{name[0]!r} is defined twice")
            value.name, scope[name] = name[0], value

    def _name(self) -> _Name:
        return self.word(), int(self.number()) if self.accept("@") else 1

    def _operand(self, scope: _Scope) -> Value:
        name = self._name()
        if name not in scope:
            self.fail(f"{name[0]!r} is not defined")
        return scope[name]

    def _input(self, graph: Graph) -> Value:
        default = self._value() if self.accept("default") else None
        self.expect(":")
        stated = self._type()
        value = Value("", stated.whole() or self.fail("an input needs a dtype and a shape"))
        if default is None:
            graph.inputs.append(value)
        else:
            graph.defaults[value] = _array(default, stated)
        return value

    def _constant(self) -> Value:
        content = self._value()
        stated = self._type() if self.accept(":") else _StatedType()
        data = _array(content, stated)
        return Value("", TensorType(data.dtype, data.shape, stated.quant, stated.resizable), data)

    def _operator(self, word: str, scope: _Scope, count: int) -> Op:
        if word not in self._spellings:
            self.fail(f"there is no operator {word!r}")
        cls, implied = self._spellings[word]
        attributes = {**implied, **{name: _unbound for name in UNWRITTEN if name in cls.attribute_names()}}
        inputs = []
        while self.at_word() and not self.at_keyword():
            inputs.append(self._operand(scope))
            self.accept(",")
        while self.at_keyword():
            name, value = self._argument()
            if name not in ("name", *cls.attribute_names()):
                self.fail(f"{word} has no attribute {name!r}, only {', '.join(cls.attribute_names())}")
            attributes[name] = _coerced(value, field_types(cls)[name], name)
        op: Op = cls(inputs, **attributes)
        stated = self.separated(self._type) if self.accept(":") else [_StatedType()] * count
        if len(stated) != count:
            self.fail(f"{count} outputs have {len(stated)} types")
        op.outputs = [Value("", TensorType(np.dtype(object), None)) for _ in stated]
        for index, (output, given) in enumerate(zip(op.outputs, stated, strict=True)):
            output.type = given.whole() or self._inferred(op, index, given)
        return op

    def _inferred(self, op: Op, index: int, stated: _StatedType) -> TensorType:
        if stated.dtype is None and not op.inputs:
            self.fail("an operator without inputs needs a dtype")
        types = output_types(op, stated.dtype, stated.quant)
        if len(types) != len(op.outputs):
            self.fail(f"{op.kind} has {len(types)} outputs, not {len(op.outputs)}")
        return (
            replace(types[index], shape=stated.shape, resizable=stated.resizable) if stated.has_shape else types[index]
        )

    def _type(self) -> _StatedType:
        stated = _StatedType()
        if self.at_word() and self.peek().text != "q":
            stated = replace(stated, dtype=dtype_of(self.word()))
        if self.accept("["):
            stated = replace(stated, has_shape=True)
            if self.accept("..."):
                self.expect("]")
            else:
                sizes = self.until("]", self._size)
                resizable = frozenset(axis for axis, (_, marked) in enumerate(sizes) if marked)
                stated = replace(stated, shape=tuple(size for size, _ in sizes), resizable=resizable)
        return replace(stated, quant=self._call(Quant.of)) if self.accept("q") else stated

    def _size(self) -> tuple[Dim, bool]:
        if self.accept("?"):
            return None, False
        return self.word() if self.at_word() else int(self.number()), self.accept("?")

    def _value(self) -> Any:
        for opener, closer in ("()", "[]"):
            if self.accept(opener):
                return tuple(self.until(closer, self._value))
        if self.accept("{"):
            return self.graph(end="}")
        if self.peek().text in LITERALS:
            return LITERALS[self.take().text]
        if self.peek(1).text == "(" and self.accept("random"):
            return self._call(_Random)
        if self.peek(1).text == "(" and self.accept("base64"):
            return self._call(base64.b64decode)
        return self.word() if self.at_word() else self.number()

    def _argument(self) -> tuple[str, Any]:
        name = ""
        if self.at_keyword():
            name = self.word()
            self.expect("=")
        return name, self._value()

    def _call(self, function: Any) -> Any:
        self.expect("(")
        arguments = self.until(")", self._argument)
        return function(*(value for name, value in arguments if not name), **{n: v for n, v in arguments if n})


def _coerced(value: Any, annotation: Any, name: str) -> Any:
    """A word as the member of the attribute's enumeration, if it has one."""
    if get_origin(annotation) is Literal and value not in get_args(annotation):
        raise ValueError(f"{name} cannot be {value!r}, only {', '.join(get_args(annotation))}")
    if value is None and annotation is Activation:
        return Activation.NONE
    for option in (annotation, *get_args(annotation)):
        if isinstance(value, str) and isinstance(option, type) and issubclass(option, Enum):
            return option(value)
    return value


def _array(content: Any, stated: _StatedType) -> Array:
    sizes = tuple(size if isinstance(size, int) else -1 for size in stated.shape or ())
    if np.prod(sizes, dtype=float) > limits.MAX_TENSOR_BYTES:
        raise ValueError("the constant is too large")
    if isinstance(content, _Random | bytes):
        if stated.dtype is None or not stated.has_shape:
            raise ValueError("this constant needs a dtype and a shape")
        if isinstance(content, _Random):
            return content.draw(stated.dtype, sizes)
        data = np.frombuffer(content, stated.dtype)
    elif stated.dtype is None:
        data = np.array(content)
        data = data.astype({"i": np.int32, "f": np.float32}.get(data.dtype.kind, data.dtype))
    else:
        data = np.array(content, stated.dtype)
    if stated.shape is None or sizes.count(-1) > 1:
        return data
    return np.full(sizes, data) if data.ndim == 0 else data.reshape(sizes)
