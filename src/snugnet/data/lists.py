"""Text files that list samples, one on each line, with a label or a mask beside each."""

from __future__ import annotations

import csv
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from snugnet import files
from snugnet.data.folders import SAMPLE_SUFFIXES, is_sample_name
from snugnet.errors import InputError

_Rows = Iterator[tuple[int, list[str]]]

_LINES_TRIED = 200
_LABEL_TITLES = (
    "label", "labels", "mask", "target", "class", "category", "y", "truth", "groundtruth", "annotation", "classid",
    "labelid", "classindex", "labelindex", "classname", "labelname", "maskpath", "maskfile",
)  # fmt: skip
_COUNTER_TITLES = ("", "id", "index", "unnamed0")
_SUFFIX = "|".join(map(re.escape, SAMPLE_SUFFIXES))
_FILE_FIRST = re.compile(rf'"?(.*?(?:{_SUFFIX}))"?\s+"?(.*?)"?', re.IGNORECASE)
_FILE_LAST = re.compile(r'(\S+)\s+"?(.*?)"?')


@dataclass(frozen=True)
class Entry:
    """`label` is None in a list without labels, and empty where only this line lacks one."""

    line: int
    file: str
    label: str | None


@dataclass(frozen=True)
class SampleList:
    entries: list[Entry]
    folder: Path
    """What the names are relative to."""


def located(folder: Path, name: str) -> Path:
    """A list from Windows has backslashes, and macOS stores accents apart from their letters."""
    if name.isascii() and "\\" not in name:
        return folder / name
    slashed = name.replace("\\", "/")
    spellings = name, slashed, unicodedata.normalize("NFC", slashed), unicodedata.normalize("NFD", slashed)
    paths = [folder / os.fsdecode(each.encode(errors="replace")) for each in spellings]
    return next(filter(os.path.isfile, paths), paths[1])


def read_list(path: Path) -> SampleList:
    """The separator, the column of files and their folder are those by which most of the first lines name a file."""
    lines = files.read_text(path).splitlines()
    split, folder, column = _form(path, lines)
    try:
        rows = [(number, cells) for number, cells in split(lines) if any(cells)]
    except csv.Error as error:
        raise InputError(f"{path} is not a valid table: {error}; look for a stray quotation mark") from None

    def names_file(cells: list[str]) -> bool:
        return is_sample_name(_cell(cells, column)) or _exists(folder, _cell(cells, column))

    rows = [(n, cells) for n, cells in rows if not cells[0].startswith("#") or _exists(folder, cells[0])]
    start = next(index for index, (_, cells) in enumerate(rows) if names_file(cells))
    seen = {cell for _, cells in rows[start:] if names_file(cells) for cell in cells if cell}
    # A line above the first file is a title or a header, unless it has a label, as one with a mistyped name does.
    while start and len(above := rows[start - 1][1]) > 1 and any(cell in seen or cell.isdecimal() for cell in above):
        start -= 1
    preamble = [cells for _, cells in reversed(rows[:start])]
    header = next(filter(_is_header, preamble), preamble[0] if preamble else [])
    rows = [(number, cells) for number, cells in rows[start:] if cells != header]
    labels = _label_column(path, header, rows, column)
    entries = [Entry(n, _cell(cells, column), None if labels is None else _cell(cells, labels)) for n, cells in rows]
    return SampleList(entries, folder)


def _form(path: Path, lines: Sequence[str]) -> tuple[Callable[[Sequence[str]], _Rows], Path, int]:
    first = [line for line in lines if line.strip()][:_LINES_TRIED]
    splitters: list[Callable[[Sequence[str]], _Rows]] = [partial(_by_separator, each) for each in "\t,;|"]
    splitters += [partial(_by_pattern, each) for each in (_FILE_FIRST, _FILE_LAST)]
    for folder in (path.parent, Path()):
        found: Counter[tuple[int, int]] = Counter()
        for way, split in enumerate(splitters):
            rows = [cells for line in first for cells in _cells_of(split, line)]
            titles = next(filter(_is_header, rows), [])
            for cells in rows:
                columns = (n for n in range(len(cells)) if _title(_cell(titles, n)) not in _LABEL_TITLES)
                found.update((way, n) for n in columns if _exists(folder, cells[n]))
        if found:
            way = max(found, key=found.__getitem__)[0]
            return splitters[way], folder, min(n for each, n in found if each == way)
    if not first:
        raise InputError(f"{path} is empty")
    raise InputError(
        f"{path} names no file that is there, from the list's folder or from the current one; "
        f"its last line is {next(line for line in reversed(lines) if line.strip())[:100]!r}"
    )


def _cells_of(split: Callable[[Sequence[str]], _Rows], line: str) -> list[list[str]]:
    try:
        return [cells for _, cells in split([line])]
    except csv.Error:
        return []


def _by_separator(separator: str, lines: Sequence[str]) -> _Rows:
    reader = csv.reader((f"{line.strip(' ')}\n" for line in lines), delimiter=separator, skipinitialspace=True)
    number = 1
    for cells in reader:
        # A note may span lines, but a cell that has swallowed a sample must not pass for one.
        if any(re.search(_SUFFIX, cell.partition("\n")[2], re.IGNORECASE) for cell in cells):
            raise csv.Error(f"a cell that starts on line {number} runs over other samples")
        yield number, [cell.strip() for cell in cells]
        number = reader.line_num + 1


def _by_pattern(pattern: re.Pattern[str], lines: Sequence[str]) -> _Rows:
    for number, line in enumerate(map(str.strip, lines), 1):
        yield number, list(match.groups()) if (match := pattern.fullmatch(line)) else [line]


def _label_column(path: Path, header: list[str], rows: list[tuple[int, list[str]]], files_column: int) -> int | None:
    titles = [_title(cell) for cell in header] if len(header) > max(files_column, 1) else []
    others = {n for _, cells in rows for n, cell in enumerate(cells) if cell and n != files_column}
    if titles and (long := next((number for number, cells in rows if any(cells[len(titles) :])), None)):
        raise InputError(f"{path}, line {long}, has more cells than the header; quote a label that holds the separator")
    if title := next((title for title in _LABEL_TITLES if title in titles), None):
        return titles.index(title)
    others -= {n for n, title in enumerate(titles) if title in _COUNTER_TITLES}
    if len(others) > 1:
        raise InputError(f"{path} has {len(others)} columns beside the files; give one of them the header 'label'")
    return others.pop() if others else None


def _is_header(cells: list[str]) -> bool:
    return any(_title(cell) in _LABEL_TITLES for cell in cells)


def _title(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.casefold()) or cell


def _cell(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def _exists(folder: Path, name: str) -> bool:
    return os.path.isfile(located(folder, name))
