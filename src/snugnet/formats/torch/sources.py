"""The source text in a TorchScript file, and the map from it to the lines that the user wrote."""

from __future__ import annotations

import ast
import bisect
import re
import warnings

from snugnet.errors import ModelError
from snugnet.formats.torch.archive import Archive
from snugnet.formats.torch.pickles import unpickle

Definition = ast.ClassDef | ast.FunctionDef


def _member(qualified_name: str) -> str:
    return f"code/{qualified_name.rpartition('.')[0].replace('.', '/')}.py"


class Sources:
    """TorchScript is written in a subset of Python's syntax, so `ast` can parse it."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._parsed: dict[str, dict[str, Definition]] = {}

    def find(self, qualified_name: str) -> Definition:
        member, name = _member(qualified_name), qualified_name.rpartition(".")[2]
        if member not in self._parsed:
            with warnings.catch_warnings(action="ignore"):
                body = ast.parse(self._archive.read(member)).body
            self._parsed[member] = {node.name: node for node in body if isinstance(node, Definition)}
        if name not in self._parsed[member]:
            raise ModelError(f"the TorchScript file does not define {qualified_name}")
        return self._parsed[member][name]

    def origin(self, qualified_name: str, node: ast.expr | ast.stmt) -> list[tuple[str, int, str]]:
        """The (file, line, code) frames, innermost first, that gave rise to a node of this definition."""
        member = _member(qualified_name)
        if f"{member}.debug_pkl" not in self._archive:
            return []
        table = unpickle(self._archive, member, ".debug_pkl")
        if len(table) != 3 or table[0] != "FORMAT_WITH_STRING_TABLE":
            return []
        _, strings, ranges = table
        lines = self._archive.read(member).splitlines(keepends=True)
        offset = sum(map(len, lines[: node.lineno - 1])) + node.col_offset
        (pieces, file, first_line), start, _ = ranges[bisect.bisect(ranges, offset, key=lambda entry: entry[0]) - 1][1]
        text = "".join(strings[piece] for piece in pieces)
        # A trace keeps the Python stack where a script keeps its source.
        if stack := re.findall(r"^(.+)\((\d+)\): \S+$", text, re.MULTILINE):
            return [(name, int(line), "") for name, line in stack]
        row = text.count("\n", 0, start)
        return [(strings[file], first_line + row, text.split("\n")[row])] if text else []
