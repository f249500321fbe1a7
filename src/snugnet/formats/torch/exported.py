"""The reader of `torch.export` archives, whose graph is JSON and whose tensors are raw bytes."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from snugnet.errors import ModelError, UnsupportedError
from snugnet.formats.torch.archive import Archive, dtype_of
from snugnet.formats.torch.converters import Unknown
from snugnet.formats.torch.recorder import Recorder, Tensor, source_line
from snugnet.ir import Dim, Graph, TensorType
from snugnet.ir.types import shape_text

Json = dict[str, Any]

_SCHEMA_MAJOR = 8
_STORED_INPUTS = {"parameter": "parameter_name", "buffer": "buffer_name", "tensor_constant": "tensor_constant_name"}
_PLAIN_ARGUMENTS = frozenset({"as_int", "as_ints", "as_bool", "as_bools", "as_string", "as_strings", "as_graph"})


def read_exported(archive: Archive) -> Graph:
    programs = [match[1] for name in archive if (match := re.fullmatch(r"models/([^/]+)\.json", name))]
    if len(programs) != 1:
        raise ModelError(f"the .pt2 archive holds {len(programs)} exported programs; save one with torch.export.save")
    return _Reader(archive, programs[0]).read()


def _only(union: Json) -> tuple[str, Any]:
    """The one field that is set in a serialised union."""
    ((tag, content),) = union.items()
    return tag, content


class _Reader:
    def __init__(self, archive: Archive, name: str) -> None:
        self._archive, self._name = archive, name
        self._recorder = Recorder()
        self._symbols: dict[str, str] = {}

    def read(self) -> Graph:
        program = json.loads(self._archive.read(f"models/{self._name}.json"))
        if (major := program["schema_version"]["major"]) != _SCHEMA_MAJOR:
            raise UnsupportedError(f"the .pt2 archive has schema version {major}; snugnet reads {_SCHEMA_MAJOR}")
        module = program["graph_module"]
        graph, signature = module["graph"], module["signature"]
        stored = {**self._index("weights"), **self._index("constants")}
        inputs = [self._input(*_only(spec), graph, stored) for spec in signature["input_specs"]]
        outputs = []
        for spec, output in zip(signature["output_specs"], self._run(graph, inputs), strict=True):
            if "buffer_mutation" in spec or "parameter_mutation" in spec:
                raise UnsupportedError("the network changes its own state, as in training: call .eval() first")
            if "user_output" in spec:
                outputs.append(output)
        structure = json.loads(module["module_call_graph"][0]["signature"]["out_spec"])[1]
        return self._recorder.finish(_nest(structure, iter(outputs)))

    def _index(self, folder: str) -> dict[str, Json]:
        """The stored tensors by name."""
        index = f"data/{folder}/{self._name}_{folder}_config.json"
        if index not in self._archive:
            raise UnsupportedError("this .pt2 file has the pickled layout of PyTorch before 2.9: export it again")
        entries = json.loads(self._archive.read(index))["config"]
        return {name: {**entry, "member": f"data/{folder}/{entry['path_name']}"} for name, entry in entries.items()}

    def _input(self, kind: str, spec: Json, graph: Json, stored: dict[str, Json]) -> object:
        if kind in _STORED_INPUTS:
            return self._stored_tensor(spec[_STORED_INPUTS[kind]], stored)
        if kind == "constant_input":
            return self._argument(spec["value"], {})
        if kind != "user_input" or "as_tensor" not in spec["arg"]:
            raise UnsupportedError(f"the network has an input that is no tensor ({kind.replace('_', ' ')})")
        name = spec["arg"]["as_tensor"]["name"]
        meta = graph["tensor_values"][name]
        shape = tuple(self._dim(size, axis) for axis, size in enumerate(meta["sizes"]))
        return self._recorder.input(name, TensorType(dtype_of(meta["dtype"] - 1), shape))

    def _stored_tensor(self, name: str, stored: dict[str, Json]) -> Tensor:
        entry = stored[name]
        if entry["use_pickle"]:
            raise UnsupportedError(
                f"tensor {name!r} is a pickled object, which snugnet does not load; if torchao made it, "
                "save program.run_decompositions({}), or use from_torch"
            )
        meta = entry["tensor_meta"]
        sizes, strides = ([size["as_int"] for size in meta[key]] for key in ("sizes", "strides"))
        dtype, offset = dtype_of(meta["dtype"] - 1), meta["storage_offset"]["as_int"]
        return self._recorder.parameter(name, self._archive.tensor(entry["member"], dtype, offset, sizes, strides))

    def _dim(self, size: Json, axis: int) -> Dim:
        """PyTorch's symbols are named like s77, so they take the name of the axis on which they first appear."""
        if "as_int" in size:
            return int(size["as_int"])
        name = f"size{len(self._symbols)}" if axis or "batch" in self._symbols.values() else "batch"
        return self._symbols.setdefault(size["as_expr"]["expr_str"], name)

    def _run(self, graph: Json, inputs: Sequence[object]) -> list[object]:
        names: dict[str, Any] = {}
        for argument, given in zip(graph["inputs"], inputs, strict=True):
            self._bind(argument, given, names, graph)
        for node in graph["nodes"]:
            result = self._node(node, names)
            several = len(node["outputs"]) != 1 or node["target"].startswith("torch.ops.higher_order.")
            for argument, given in zip(node["outputs"], (result or ()) if several else [result], strict=False):
                self._bind(argument, given, names, graph)
        return [self._argument(argument, names) for argument in graph["outputs"]]

    def _node(self, node: Json, names: dict[str, Any]) -> Any:
        target = node["target"]
        args = [self._argument(entry["arg"], names) for entry in node["inputs"] if entry.get("kind") != 2]
        kwargs = {
            entry["name"]: self._argument(entry["arg"], names) for entry in node["inputs"] if entry.get("kind") == 2
        }
        if target == "torch.ops.higher_order.wrap_with_set_grad_enabled":
            return self._run(args[1]["graph"], args[2:])
        if target == "torch.ops.higher_order.wrap_with_autocast":
            # The graph names its own types, so mixed precision is left to whoever runs it.
            return self._run(args[4]["graph"], args[5:])
        if not target.startswith("torch.ops."):
            # Python's own arithmetic, which a graph uses only on sizes. Those that are fixed were folded on export.
            return Unknown()
        name = ".".join(target.split(".")[2:4])
        metadata = node["metadata"]
        return self._recorder.call(name, args, kwargs, _stem(name, metadata), lambda: _where(metadata))

    def _argument(self, argument: Json, names: dict[str, Any]) -> Any:
        tag, content = _only(argument)
        if tag in _PLAIN_ARGUMENTS:
            return content
        match tag:
            case "as_tensor":
                return names[content["name"]]
            case "as_name":
                return names[content]
            case "as_tensors":
                return [names[each["name"]] for each in content]
            case "as_sym_int" | "as_sym_float" | "as_sym_bool" | "as_optional_tensor":
                return self._argument(content, names)
            case "as_sym_ints" | "as_sym_floats" | "as_sym_bools" | "as_optional_tensors":
                return [self._argument(each, names) for each in content]
            case "as_float":
                return float(content)
            case "as_floats":
                return [float(each) for each in content]
            case "as_scalar_type":
                return content - 1
            case "as_none" | "as_device" | "as_layout" | "as_memory_format":
                return None
        raise UnsupportedError(f"the .pt2 archive has an argument of the unsupported kind {tag!r}")

    def _bind(self, argument: Json, given: Any, names: dict[str, Any], graph: Json) -> None:
        tag, content = _only(argument)
        if tag == "as_tensors":
            for each, item in zip(content, given, strict=True):
                self._bind({"as_tensor": each}, item, names, graph)
        elif tag == "as_tensor":
            names[content["name"]] = given
            if isinstance(given, Tensor):
                self._adopt_shape(given, graph["tensor_values"][content["name"]]["sizes"])
        elif tag.startswith("as_sym_") and "as_name" in content:
            names[content["as_name"]] = given

    def _adopt_shape(self, tensor: Tensor, sizes: Sequence[Json]) -> None:
        """Check a tensor against the shape that PyTorch recorded, and take from it what inference cannot know."""
        value, recorded = tensor.value, tuple(self._dim(size, axis) for axis, size in enumerate(sizes))
        pairs = list(zip(value.shape or (), recorded, strict=False))
        clash = any(isinstance(ours, int) and isinstance(theirs, int) and ours != theirs for ours, theirs in pairs)
        if clash or value.type.rank != len(recorded):
            raise ModelError(
                f"tensor {value.name!r} is declared {shape_text(recorded)} but is {shape_text(value.shape)}"
            )
        value.type = value.type.with_shape(tuple(ours if isinstance(ours, int) else theirs for ours, theirs in pairs))


def _nest(structure: Json, leaves: Iterator[object]) -> object:
    """The outputs in the dicts and sequences that the network returned them in."""
    if structure["type"] is None:
        return next(leaves, None)
    children = [_nest(child, leaves) for child in structure["children_spec"]]
    if structure["type"] in ("builtins.dict", "collections.OrderedDict"):
        return dict(zip(json.loads(structure["context"]), children, strict=True))
    return children


def _stem(operator: str, metadata: Json) -> str:
    """The path of the module that an operator is, or else of the one that calls it, with the operator's name."""
    innermost = str(metadata.get("nn_module_stack", "")).rpartition(";")[2]
    path, _, kind = innermost.partition(",")[2].partition(",")
    if path and kind.startswith("torch.nn."):
        return path
    return f"{path}.{operator.partition('.')[2].strip('_')}".lstrip(".")


def _where(metadata: Json) -> str:
    frames = re.findall(
        r'File "([^"\n]*)", line (\d+), in [^\n]*(?:\n +(?!File ")(\S[^\n]*))?', metadata.get("stack_trace", "")
    )
    return source_line((file, int(line), code) for file, line, code in reversed(frames))
