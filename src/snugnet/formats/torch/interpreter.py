"""Follows TorchScript code on symbolic tensors, and records the operators that it would run.

The code is only ever read: it reaches the converters and a table of operators on numbers, and nothing else.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from snugnet.errors import InputError, ModelError, UnsupportedError
from snugnet.formats.torch.converters import Unknown
from snugnet.formats.torch.operators.quantised import Packed
from snugnet.formats.torch.pickles import StoredObject, StoredTensor
from snugnet.formats.torch.plain import apply_plain, is_plain_operator
from snugnet.formats.torch.recorder import Recorder, Tensor, source_line
from snugnet.formats.torch.sources import Sources
from snugnet.ir import TensorType, limits

_NUMBERS: dict[str, Callable[[Any], Any]] = {"int": int, "float": float, "bool": bool, "number": lambda value: value}
_LITERALS = {"inf": math.inf, "nan": math.nan}


@dataclass(eq=False)
class _Object:
    class_name: str
    path: str
    attributes: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class _Name:
    """A dotted name that is no variable: an operator, a function or a class of the file, or a part of one."""

    text: str


@dataclass
class _Frame:
    definition: str
    path: str
    node: ast.expr | ast.stmt
    variables: dict[str, Any]


class Interpreter:
    def __init__(self, sources: Sources, recorder: Recorder, constants: Sequence[Any]) -> None:
        self._sources, self._recorder = sources, recorder
        self._frames: list[_Frame] = []
        self._steps = 0
        self._restored: dict[int, tuple[Any, Any]] = {}
        self._constants = {f"c{n}": self._restore(each, f"constant{n}") for n, each in enumerate(constants)}

    def forward(self, stored_module: StoredObject, input_types: Sequence[TensorType]) -> Any:
        module = self._restore(stored_module, "")
        method = self._method(module, "forward")
        if method is None:
            raise ModelError("the TorchScript module has no forward method")
        names = [argument.arg for argument in method.args.args[1:]]
        if not len(names) - len(method.args.defaults) <= len(input_types) <= len(names):
            raise InputError(f"the network takes {len(names)} inputs, not {len(input_types)}")
        inputs = [self._recorder.input(name, type) for name, type in zip(names, input_types, strict=False)]
        return self._invoke(module.class_name, method, [module, *inputs], {}, "")

    def _restore(self, stored: Any, path: str) -> Any:
        """What was pickled, as the code sees it. Whatever is shared stays shared."""
        if id(stored) not in self._restored:
            # Holding the original keeps its id from being used again.
            self._restored[id(stored)] = stored, self._rebuild(stored, path)
        return self._restored[id(stored)][1]

    def _rebuild(self, stored: Any, path: str) -> Any:
        if isinstance(stored, StoredTensor):
            return self._recorder.parameter(path, stored.data, stored.quant)
        if isinstance(stored, list | tuple):
            return [self._restore(item, f"{path}.{n}".lstrip(".")) for n, item in enumerate(stored)]
        if isinstance(stored, dict):
            return {key: self._restore(item, f"{path}.{key}".lstrip(".")) for key, item in stored.items()}
        if not isinstance(stored, StoredObject):
            return stored
        state = self._restore(stored.state, path)
        if stored.class_name.startswith("__torch__.torch.classes."):
            return _packed(stored.class_name.rpartition(".")[2], self._recorder.read(state))
        instance = _Object(stored.class_name, path)
        if setter := self._method(instance, "__setstate__"):
            self._invoke(instance.class_name, setter, [instance, state], {}, path)
        else:
            instance.attributes.update(state)
        return instance

    def _method(self, instance: _Object, name: str) -> ast.FunctionDef | None:
        body = self._sources.find(instance.class_name).body
        return next((node for node in body if isinstance(node, ast.FunctionDef) and node.name == name), None)

    def _invoke(
        self, definition: str, function: ast.FunctionDef, args: Sequence[Any], kwargs: Mapping[str, Any], path: str
    ) -> Any:
        if len(self._frames) > limits.MAX_NESTING:
            raise ModelError(f"the TorchScript code nests calls deeper than the limit of {limits.MAX_NESTING}")
        self._frames.append(frame := _Frame(definition, path, function, {}))
        names = [argument.arg for argument in function.args.args]
        defaults = zip(reversed(names), map(self._evaluate, reversed(function.args.defaults)), strict=False)
        frame.variables = {**dict(defaults), **dict(zip(names, args, strict=False)), **kwargs}
        # PyTorch rewrites every function to have one return, at its end.
        *body, last = function.body
        self._run(body)
        if not isinstance(last, ast.Return) or last.value is None:
            self._refuse("a function that does not end with a return")
        result = self._evaluate(last.value)
        self._frames.pop()
        return result

    def _run(self, statements: Sequence[ast.stmt]) -> None:
        self._steps += len(statements) + 1
        if self._steps > limits.MAX_OPERATORS:
            raise ModelError(f"the TorchScript code runs for more than the limit of {limits.MAX_OPERATORS:,} steps")
        for statement in statements:
            self._frames[-1].node = statement
            match statement:
                case (
                    ast.Assign(targets=[target], value=value) | ast.AnnAssign(target=target, value=ast.expr() as value)
                ):
                    self._assign(target, self._evaluate(value))
                case ast.Expr(value=value):
                    self._evaluate(value)
                case ast.If():
                    self._run(self._branch(statement))
                case ast.For(target=target, iter=ast.Call(func=ast.Name(id="range"), args=[count]), body=body):
                    for index in range(self._known(self._evaluate(count))):
                        self._assign(target, index)
                        self._run(body)
                case ast.While(test=test, body=body):
                    while self._known(self._evaluate(test)):
                        self._run(body)
                case ast.Pass():
                    pass
                case _:
                    self._refuse(f"the statement {type(statement).__name__}")

    def _branch(self, statement: ast.If) -> list[ast.stmt]:
        condition = self._evaluate(statement.test)
        if isinstance(condition, Unknown):
            # A check on a symbolic size passes for every input that the network takes.
            for branch, other in ((statement.body, statement.orelse), (statement.orelse, statement.body)):
                if any(ast.unparse(each).startswith("ops.prim.RaiseException") for each in branch):
                    return other
        return statement.body if self._known(condition) else statement.orelse

    def _known(self, value: Any) -> Any:
        if isinstance(value, Unknown):
            self._refuse("a branch or a loop that depends on the input's size")
        return value

    def _assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(id=name):
                self._frames[-1].variables[name] = value
            case ast.Tuple(elts=targets):
                for each, item in zip(targets, value, strict=True):
                    self._assign(each, item)
            case ast.Attribute(value=owner, attr=name):
                self._evaluate(owner).attributes[name] = value
            case _:
                self._refuse(f"an assignment to {type(target).__name__}")

    def _evaluate(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=value):
                return value
            case ast.Name(id=name):
                return self._frames[-1].variables.get(name, _LITERALS.get(name, _Name(name)))
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [self._evaluate(item) for item in items]
            case ast.Dict(keys=keys, values=values):
                return {
                    self._evaluate(key): self._evaluate(item) for key, item in zip(keys, values, strict=True) if key
                }
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -self._evaluate(operand)
            case ast.Subscript(value=container, slice=index):
                return self._evaluate(container)[self._known(self._evaluate(index))]
            case ast.Attribute(value=owner, attr=name):
                return self._attribute(self._evaluate(owner), name)
            case ast.Call():
                return self._call(node)
        self._refuse(f"the expression {type(node).__name__}")

    def _attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, _Name):
            return self._constants[name] if owner.text == "CONSTANTS" else _Name(f"{owner.text}.{name}")
        return (owner if isinstance(owner, dict) else owner.attributes)[name]

    def _call(self, node: ast.Call) -> Any:
        if isinstance(node.func, ast.Name) and node.func.id in ("annotate", "unchecked_cast", "uninitialized"):
            content = self._evaluate(node.args[1]) if node.args[1:] else None
            return self._number(ast.unparse(node.args[0]), content)
        owner = self._evaluate(node.func.value) if isinstance(node.func, ast.Attribute) else None
        args = [self._evaluate(argument) for argument in node.args]
        kwargs = {str(keyword.arg): self._evaluate(keyword.value) for keyword in node.keywords}
        frame = self._frames[-1]
        frame.node = node
        if not isinstance(node.func, ast.Attribute):
            callee = self._evaluate(node.func)
        elif isinstance(owner, _Object) and (method := self._method(owner, node.func.attr)):
            return self._invoke(owner.class_name, method, [owner, *args], kwargs, owner.path)
        else:
            callee = self._attribute(owner, node.func.attr)
        if callee.text.startswith("__torch__."):
            definition = self._sources.find(callee.text)
            if isinstance(definition, ast.FunctionDef):
                return self._invoke(callee.text, definition, args, kwargs, frame.path)
            fields = [ast.unparse(each.target) for each in definition.body if isinstance(each, ast.AnnAssign)]
            return _NamedTuple(zip(fields, args, strict=True))
        return self._operator(callee.text, args, kwargs)

    def _number(self, type_name: str, value: Any) -> Any:
        """The value as a number, if `type_name` is a type of number."""
        if type_name not in _NUMBERS or value is None or isinstance(value, Unknown):
            return value
        return _NUMBERS[type_name](self._operator("torch.item", [value], {}) if isinstance(value, Tensor) else value)

    def _operator(self, text: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        namespace, _, name = text.replace("torch.", "aten.", 1).removeprefix("ops.").rpartition(".")
        if text in _NUMBERS:
            return self._number(text, args[0])
        if text == "getattr":
            return self._attribute(*args)
        if text == "ops.prim.RaiseException":
            raise ModelError(f"the network rejects its input{self._where()}: {' '.join(str(args[0]).split())}")
        if text in ("torch.device", "ops.prim.device"):
            return None
        if name in ("__is__", "__isnot__", "format"):
            return apply_plain(name, args)
        leading = args[:1] if isinstance(args[0] if args else None, list | dict) else args
        if is_plain_operator(name) and not any(isinstance(each, Tensor) for each in leading):
            return apply_plain(name, args)
        if is_plain_operator(name) and any(isinstance(each, Unknown) for each in args) and _are_numbers(args):
            return Unknown()
        frame = self._frames[-1]
        is_layer = frame.path and frame.definition.startswith("__torch__.torch.")
        stem = frame.path if is_layer else f"{frame.path}.{name.strip('_')}".lstrip(".")
        return self._recorder.call(f"{namespace or 'prim'}.{name}", args, kwargs, stem, self._where)

    def _where(self) -> str:
        frames = reversed(self._frames)
        return source_line(entry for frame in frames for entry in self._sources.origin(frame.definition, frame.node))

    def _refuse(self, what: str) -> NoReturn:
        raise UnsupportedError(f"cannot import the TorchScript code{self._where()}: it has {what}")


class _NamedTuple(dict[str, Any]):
    """Read by name or by position."""

    def __missing__(self, position: int) -> Any:
        return list(self.values())[position]


def _are_numbers(args: Sequence[Any]) -> bool:
    """A trace holds the numbers in its arithmetic on sizes as tensors without axes."""
    return all(each.value.shape == () and each.value.data is not None for each in args if isinstance(each, Tensor))


def _packed(kind: str, state: Sequence[Any]) -> Packed:
    """The weights of a quantised layer, from the state of the C++ class that holds them."""
    if kind == "LinearPackedParamsBase":
        return Packed(*state)
    if kind not in ("Conv2dPackedParamsBase", "Conv3dPackedParamsBase") or state[0] not in ("2", 3):
        raise UnsupportedError(f"the TorchScript file holds a {kind}, which snugnet cannot read")
    if state[0] == "2":
        settings, weight, bias = state[1][0].array.tolist(), state[1][1], state[2][0]
    else:
        settings, (_, weight, bias) = state[1], state[2]
    rank, *sizes, groups, transposed = settings
    stride, padding, dilation, output_padding = (sizes[n * rank : (n + 1) * rank] for n in range(4))
    return Packed(weight, bias, stride, padding, dilation, groups, output_padding if transposed & 1 else None)
