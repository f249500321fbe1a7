"""Text files that list samples, one on each line, with a label or a mask beside each."""

from __future__ import annotations

import csv
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from snugnet import files
from snugnet.data.folders import SAMPLE_SUFFIXES, files_below, is_sample_name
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
class Folder:
    """What a list's names are relative to. `by_stem` has its samples, for a list that leaves out their suffixes."""

    path: Path
    by_stem: Mapping[Path, Path] = field(default_factory=dict)

    @classmethod
    def with_stems(cls, path: Path) -> Folder:
        """A stem that two files share names neither."""
        samples = [each for each in files_below(path, lambda *_: None) if is_sample_name(each.name)]
        counts = Counter(each.with_suffix("") for each in samples)
        return cls(path, {stem: each for each in samples if counts[stem := each.with_suffix("")] == 1})

    def located(self, name: str) -> Path:
        """A list from Windows has backslashes, and macOS stores accents apart from their letters."""
        if name.isascii() and "\\" not in name:
            return self.by_stem.get(path := self.path / name, path)
        slashed = name.replace("\\", "/")
        spellings = name, slashed, unicodedata.normalize("NFC", slashed), unicodedata.normalize("NFD", slashed)
        paths = [self.path / os.fsdecode(each.encode(errors="replace")) for each in spellings]
        return next(filter(os.path.isfile, map(self.by_stem.get, paths, paths)), paths[1])

    def has(self, name: str) -> bool:
        return os.path.isfile(self.located(name))


@dataclass(frozen=True)
class SampleList:
    entries: list[Entry]
    folder: Folder


def read_list(path: Path, samples: Path | None = None) -> SampleList:
    """The separator, the column of files and their folder are those by which most of the first lines name a file.

    `samples` is that folder, if it is known.
    """
    lines = files.read_text(path).splitlines()
    split, folder, column = _form(path, lines, samples)
    try:
        rows = [(number, cells) for number, cells in split(lines) if any(cells)]
    except csv.Error as error:
        raise InputError(f"{path} is not a valid table: {error}; look for a stray quotation mark") from None

    def names_file(cells: list[str]) -> bool:
        return is_sample_name(_cell(cells, column)) or folder.has(_cell(cells, column))

    rows = [(n, cells) for n, cells in rows if not cells[0].startswith("#") or folder.has(cells[0])]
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


def _folders(path: Path, samples: Path | None) -> Iterator[Folder]:
    if samples is None:
        yield from (Folder(path.parent), Folder(Path()))
    else:
        yield Folder(samples)
        yield Folder.with_stems(samples)


def _form(
    path: Path, lines: Sequence[str], samples: Path | None
) -> tuple[Callable[[Sequence[str]], _Rows], Folder, int]:
    first = [line for line in lines if line.strip()][:_LINES_TRIED]
    splitters: list[Callable[[Sequence[str]], _Rows]] = [partial(_by_separator, each) for each in "\t,;|"]
    splitters += [partial(_by_pattern, each) for each in (_FILE_FIRST, _FILE_LAST)]
    for folder in _folders(path, samples):
        found: Counter[tuple[int, int]] = Counter()
        for way, split in enumerate(splitters):
            rows = [cells for line in first for cells in _cells_of(split, line)]
            titles = next(filter(_is_header, rows), [])
            for cells in rows:
                columns = (n for n in range(len(cells)) if _title(_cell(titles, n)) not in _LABEL_TITLES)
                found.update((way, n) for n in columns if folder.has(cells[n]))
        if found:
            way = max(found, key=found.__getitem__)[0]
            named = sorted(n for each, n in found if each == way)
            return splitters[way], folder, _stems_column(splitters[way], first, named) if folder.by_stem else named[0]
    if not first:
        raise InputError(f"{path} is empty")
    last = f"its last line is {next(line for line in reversed(lines) if line.strip())[:100]!r}"
    if samples is not None:
        raise InputError(f"{path} names no file that is in {samples}; {last}")
    raise InputError(
        f"{path} names no file that is there, from the list's folder or from the current one; {last}. "
        "Give the files' folder and then the list"
    )


def _stems_column(split: Callable[[Sequence[str]], _Rows], lines: Sequence[str], columns: list[int]) -> int:
    """Where files are called by numbers, a column that only counts the rows names some too."""
    rows = (cells for line in lines for cells in _cells_of(split, line))
    header: list[str] = next(filter(_is_header, rows), [])
    titles = list(map(_title, header))
    return min(columns, key=lambda n: (_cell(titles, n) in _COUNTER_TITLES, _cell(titles, n) != "id"))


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
