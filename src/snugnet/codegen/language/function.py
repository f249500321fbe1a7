"""A function under construction. `with` blocks run in the generated code; Python's own loops unroll."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from snugnet.codegen.language.expr import Expr, Index, Numeric
from snugnet.codegen.language.types import POINTER, Type


class Variable:
    """A value that changes in a loop or a branch. LLVM keeps it in a register."""

    def __init__(self, function: Function, initial: Expr) -> None:
        self._type = initial.type
        self._slot = function.stack(initial.type)
        self.set(initial)

    def get(self) -> Expr:
        return self._slot.load(self._type)

    def set(self, value: Expr) -> None:
        self._slot.store(value)


class Function:
    def __init__(self, name: str, word: Type, parameters: Sequence[Type], result: Type | None = None) -> None:
        self.name = name
        self.word = word
        self.parameters = [Expr(self, kind, f"%p{number}") for number, kind in enumerate(parameters)]
        self.declarations: dict[str, str] = {}
        self._result = result
        self._entry: list[str] = []
        self._body: list[str] = []
        self._exit: list[str] = []
        self._count = 0

    def _fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def statement(self, text: str) -> None:
        self._body.append(text)

    def emit(self, type: Type, text: str) -> Expr:
        ref = self._fresh("%v")
        self._body.append(f"{ref} = {text}")
        return Expr(self, type, ref)

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """Emit at the function's start, from where a value reaches every block."""
        body, self._body = self._body, self._entry
        yield
        self._body = body

    @contextmanager
    def at_exit(self) -> Iterator[None]:
        """Emit at the function's end, which `leave` does not pass."""
        body, self._body = self._body, self._exit
        yield
        self._body = body

    def constant(self, type: Type, value: float) -> Expr:
        literal = type.literal(value)
        return Expr(self, type, literal if type.lanes == 1 else f"splat ({type.element.llvm} {literal})")

    def vector(self, element: Type, values: Sequence[float]) -> Expr:
        if len(values) == 1:
            return self.constant(element, values[0])
        lanes = ", ".join(f"{element.llvm} {element.literal(value)}" for value in values)
        return Expr(self, element.times(len(values)), f"<{lanes}>")

    def index(self, value: Numeric) -> Expr:
        """A number or an integer as wide as a pointer."""
        return value.to(self.word) if isinstance(value, Expr) else self.constant(self.word, value)

    def cut(self, value: Expr, element: Type) -> Expr | None:
        """Floats as integers, where the machine has a way of its own."""
        return None

    def stack(self, type: Type, alignment: int = 0) -> Expr:
        with self.at_entry():
            return self.emit(POINTER, f"alloca {type.llvm}, align {alignment or type.element.size or 8}")

    def variable(self, initial: Index) -> Variable:
        return Variable(self, initial if isinstance(initial, Expr) else self.index(initial))

    def _callee(self, target: str | Expr, result: str, arguments: Sequence[Expr]) -> str:
        if isinstance(target, str):
            self.declarations[target] = f"declare {result} @{target}({', '.join(a.type.llvm for a in arguments)})"
        callee = f"@{target}" if isinstance(target, str) else target.ref
        return f"call {result} {callee}({', '.join(map(str, arguments))})"

    def call(self, target: str | Expr, result: Type, *arguments: Expr) -> Expr:
        """Call an intrinsic or a function by name, or a function pointer."""
        return self.emit(result, self._callee(target, result.llvm, arguments))

    def run(self, target: str | Expr, *arguments: Expr) -> None:
        """Call something that has no result."""
        self.statement(self._callee(target, "void", arguments))

    def leave(self, value: Expr | None = None) -> None:
        self.statement("ret void" if value is None else f"ret {value}")
        self._start(self._fresh("dead"), fall_through=False)

    def _start(self, label: str, fall_through: bool = True) -> None:
        if fall_through:
            self.statement(f"br label %{label}")
        self.statement(f"{label}:")

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        taken, after = self._fresh("then"), self._fresh("after")
        self.statement(f"br {condition}, label %{taken}, label %{after}")
        self._start(taken, fall_through=False)
        yield
        self._start(after)

    @contextmanager
    def branch(self, condition: Expr) -> Iterator[tuple[AbstractContextManager[None], AbstractContextManager[None]]]:
        """Two blocks, both to be entered: for when the condition holds, and for when it does not."""
        taken, other, after = self._fresh("then"), self._fresh("else"), self._fresh("after")

        @contextmanager
        def arm(label: str) -> Iterator[None]:
            self._start(label, fall_through=False)
            yield
            self.statement(f"br label %{after}")

        self.statement(f"br {condition}, label %{taken}, label %{other}")
        yield arm(taken), arm(other)
        self._start(after, fall_through=False)

    @contextmanager
    def repeat(self) -> Iterator[Callable[[Expr], None]]:
        """Loop until the yielded function is reached with a condition that holds."""
        top, after = self._fresh("repeat"), self._fresh("after")

        def stop_if(condition: Expr) -> None:
            onward = self._fresh("onward")
            self.statement(f"br {condition}, label %{after}, label %{onward}")
            self._start(onward, fall_through=False)

        self._start(top)
        yield stop_if
        self.statement(f"br label %{top}")
        self._start(after, fall_through=False)

    @contextmanager
    def loop(self, start: Index, stop: Index, step: Index = 1) -> Iterator[Expr]:
        """As `range`, with a positive step."""
        if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int) and start < stop <= start + step:
            yield self.index(start)
            return
        counter = self.variable(start)
        with self.when(self.index(start) < stop), self.repeat() as stop_if:
            current = counter.get()
            yield current
            following = self.emit(self.word, f"add nsw {current}, {self.index(step).ref}")
            counter.set(following)
            stop_if(following >= stop)

    def definition(self, linkage: str = "", section: str | None = None) -> str:
        """The function as LLVM assembly, with attribute group 0 and without its `declarations`."""
        result, ending = ("void", "ret void") if self._result is None else (self._result.llvm, "unreachable")
        placement = f' section "{section}"' if section else ""
        head = f"define {linkage} {result} @{self.name}({', '.join(map(str, self.parameters))}) #0{placement} {{"
        return "\n".join([head, *self._entry, *self._body, *self._exit, ending, "}"])
