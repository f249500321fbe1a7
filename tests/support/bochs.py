"""The machine code of the VNNI back ends, run by Bochs on an emulated Tiger Lake that has no operating system.

One Bochs serves the whole process. Each request is a copy of the calls' code and buffers, between unmapped pages.
"""

import atexit
import hashlib
import inspect
import os
import platform
import re
import select
import subprocess
import tempfile
from dataclasses import replace
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from llvmlite import binding

import snugnet
from snugnet.codegen import compiler, host
from snugnet.codegen.cache import KERNELS
from snugnet.codegen.dispatch import Control
from snugnet.codegen.isa import x86
from snugnet.plan.image import Image
from snugnet.runtime.executable import Dispatcher, Executable
from snugnet.runtime.plans import Plans
from support.bare import call, require
from support.shared import unavailable

_ORIGINALS = {"avx512vbmi": x86.AVX512_VBMI, "avx512vnni": x86.AVX512_VNNI, "avxvnni": x86.AVX_VNNI, "avx2": x86.AVX2}
BACK_ENDS = {name: replace(isa, name=f"{name}-bochs") for name, isa in _ORIGINALS.items()}
"""With AVX2, which tells a fault of Bochs from one of a kernel."""

_PAGE, _SECTOR, _ENTRIES = 4096, 512, 512
_REQUEST, _MAPPED = 1 << 20, 1 << 30
_MARGIN_PAGES, _STACK_PAGES = 64, 64
_MEMORY_MIB = 504
"""A whole number of the disk's cylinders."""
_FLOAT_FLAGS, _USUAL_FLOAT_MODE = 0x3F, 0x1F80
_PATIENCE = 600
_SETTINGS = f"""
romimage: file=rom.bin
memory: guest={_MEMORY_MIB + 8}, host={_MEMORY_MIB + 8}
cpu: model=tigerlake, ips=50000000, reset_on_triple_fault=0
ata0-master: type=disk, path=request.bin, mode=flat
display_library: term
sound: driver=dummy
magic_break: enabled=1
panic: action=fatal
log: log.txt
"""


class Share(NamedTuple):
    """One thread's share of a call. `regions` and `scratch` are arrays, which may be read-only."""

    routine: object
    arguments: list[int]
    regions: list[np.ndarray]
    first: int
    last: int
    scratch: np.ndarray
    scratch_offset: int = 0


def bounds(items, threads):
    """The last first: one that writes beyond its part then spoils what is finished."""
    return reversed(list(pairwise(-(-items * share // threads) for share in range(threads + 1))))


def runs(isa):
    return isa.name.endswith("-bochs")


def open_session(model, isa, **options):
    """A session that plans, checks and falls back as any other, and whose kernels run in Bochs."""
    _require_tools()

    def plans(origin, arithmetic, _, threads):
        return _Plans(origin, arithmetic, isa, threads)

    with mock.patch("snugnet.runtime.session.Plans", plans):
        return snugnet.Session(model, **options)


class _Plans(Plans):
    def _make(self, shapes):
        image = self.planner.image(shapes, self._threads, lambda: self.origin.model)
        return _Executable(image, self._isa) if isinstance(image, Image) else image


class _Executable(Executable):
    def __init__(self, image, isa):
        super().__init__(image, [0] * len(image.calls), Dispatcher.load(host.best_isa()))
        self._isa, check_arrays = isa, self._enter
        self._control[Control.CALL_COUNT] = 0

        def enter(*arrays):
            if not check_arrays(*arrays):
                return False
            self._arrays = arrays
            self.run_calls(0, 0 if self._fallbacks else len(image.calls))
            return True

        self._enter = enter

    def run_calls(self, first, stop):
        image, count = self.image, len(self.image.inputs)
        constants, tables, *inputs = map(_read_only, (image.constants, image.tables, *self._arrays[:count]))
        arena = self._arena[: image.arena_bytes]
        regions = [arena, constants, tables, self._state, *inputs, *self._arrays[count:]]
        calls = [
            Share(routine, each.arguments, regions, *share, arena, each.scratch + thread * image.scratch_stride)
            for routine, each in zip(image.routines[first:stop], image.calls[first:stop], strict=True)
            for thread, share in enumerate(bounds(each.items, each.threads))
        ]
        run(calls, self._isa)


def _read_only(array):
    view = array.view()
    view.flags.writeable = False
    return view


def _require_tools():
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        unavailable("needs Linux on x86-64")
    require("bochs-bin", "as", "ld")


def _assembled(source):
    """Flat bytes, with the first function at their start."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "code.s").write_text(source)
        call("as", "code.s", "-o", "code.o", folder=folder)
        call("ld", "-N", "-Ttext=0", "--entry=0", "--oformat=binary", "code.o", "-o", "code.bin", folder=folder)
        return Path(folder, "code.bin").read_bytes()


def _encoded_for_bochs(assembly):
    """The same instructions, in encodings that Bochs 2.7 decodes.

    Its CPUs have VNNI only with AVX-512's prefix, under which it scales the short offsets of two others wrongly.
    """
    return re.sub(r"\t(vpextrw|vpinsrb)\t", r"\t{disp32} \1\t", assembly).replace("{vex}", "{evex}")


@cache
def _machine_code(routine, isa):
    """Cached by its text, so that a change to one generator leaves the others' code."""
    text = compiler.module_text([routine.generate("kernel", isa)])
    makers = binding.llvm_version_info, inspect.getsource(compiler), inspect.getsource(_encoded_for_bochs)
    key = hashlib.sha256(repr((makers, isa.machine, text)).encode()).hexdigest()
    if (code := KERNELS.read(key)) is None:
        KERNELS.write(key, code := _assembled(_encoded_for_bochs(compiler.assembly(text, isa.machine))))
    page = np.empty(len(code) + _PAGE, np.uint8)
    aligned = page[-page.ctypes.data % _PAGE :][: len(code)]
    aligned[:] = np.frombuffer(code, np.uint8)
    return _read_only(aligned)


def run(calls, isa):
    """Makes the calls in order. The test fails if one faults, or does not restore the rounding mode."""
    if not calls:
        return
    _require_tools()
    codes = [_machine_code(each.routine, isa) for each in calls]
    rows = [[*each.arguments, *[0] * len(each.regions)] for each in calls]
    words, table = np.concatenate(rows, dtype=np.int64), np.zeros((len(calls) + 1, 7), np.int64)
    memory = _Memory([*codes, words, table, *(array for each in calls for array in (*each.regions, each.scratch))])
    start = 0
    for record, each, code in zip(table, calls, codes, strict=False):
        middle = start + len(each.arguments)
        words[middle:][: len(each.regions)] = [memory.address(array) for array in each.regions]
        arguments, regions = (memory.address(words) + 8 * position for position in (start, middle))
        scratch = memory.address(each.scratch) + each.scratch_offset
        record[:6] = memory.address(code), arguments, regions, each.first, each.last, scratch
        start = middle + len(each.regions)
    try:
        memory.take(_computer().serve(memory.request(table), memory.first_written))
        assert set(table[:-1, 6] & ~_FLOAT_FLAGS) == {_USUAL_FLOAT_MODE}, "a kernel has changed the rounding mode"
    except BaseException as error:
        _computer().close()
        _computer.cache_clear()
        starts = {memory.address(code): each.routine.kernel.name for each, code in zip(calls, codes, strict=True)}
        error.add_note(", ".join(f"{name} is at {address:#x}" for address, name in starts.items()))
        raise


def _entries(first, count, writable):
    """Of a page table, for some pages of the request."""
    return _REQUEST + (first + np.arange(count)) * _PAGE + (0b11 if writable else 0b01)


class _Memory:
    """A header, the page tables, the read-only arrays and the others. Each keeps its place within a page."""

    def __init__(self, arrays):
        distinct = {self._key(array): array for array in arrays}
        self._arrays = sorted(distinct.values(), key=lambda array: array.flags.writeable)
        counts = [-(-(array.ctypes.data % _PAGE + array.nbytes) // _PAGE) for array in self._arrays]
        mapped = sum(count + _MARGIN_PAGES for count in (*counts, _STACK_PAGES))
        self._tables = np.zeros((mapped // _ENTRIES + 1, _ENTRIES), np.int64)
        self._places, self._virtual, self._physical = {}, 0, 2 + len(self._tables)
        for array, count in zip(self._arrays, counts, strict=True):
            pages = self._map(count, array.flags.writeable)
            self._places[self._key(array)] = [page * _PAGE + array.ctypes.data % _PAGE for page in pages]
        self._size = self._physical * _PAGE
        self._written = [array for array in self._arrays if array.flags.writeable]
        self.first_written = self._places[self._key(self._written[0])][1]
        self._map(_STACK_PAGES, True)
        assert len(self._tables) <= _ENTRIES and self._size < _MEMORY_MIB << 20, "too much for the emulated PC"

    @staticmethod
    def _key(array):
        return array.ctypes.data, array.nbytes, array.flags.writeable

    def _map(self, count, writable):
        virtual, physical = self._virtual + _MARGIN_PAGES, self._physical
        self._tables.flat[virtual : virtual + count] = _entries(physical, count, writable)
        self._virtual, self._physical = virtual + count, physical + count
        return virtual, physical

    def address(self, array):
        return _MAPPED + self._places[self._key(array)][0]

    def request(self, calls):
        content = np.zeros(self._size, np.uint8)
        header, directory, *_ = pages = content.view(np.int64).reshape(-1, _ENTRIES)
        header[:3] = self._size // _SECTOR, _MAPPED + self._virtual * _PAGE, self.address(calls)
        directory[: len(self._tables)] = _entries(2, len(self._tables), writable=True)
        pages[2:][: len(self._tables)] = self._tables
        for array in self._arrays:
            content[self._places[self._key(array)][1] :][: array.nbytes] = array.reshape(-1).view(np.uint8)
        return content

    def take(self, answer):
        for array in self._written:
            start = self._places[self._key(array)][1] - self.first_written
            array.reshape(-1).view(np.uint8)[:] = answer[start:][: array.nbytes]


class _Computer:
    """Bochs, driven through its debugger."""

    def __init__(self):
        self._temporary = tempfile.TemporaryDirectory(prefix="snugnet-bochs-")
        self._folder = folder = Path(self._temporary.name)
        rom = (Path(__file__).with_name("harness") / "bochs_rom.S").read_text()
        (folder / "rom.bin").write_bytes(_assembled(rom))
        (folder / "settings.txt").write_text(_SETTINGS)
        (folder / "log.txt").touch()
        with open(folder / "request.bin", "wb") as disk:
            disk.truncate(_MEMORY_MIB << 20)
        self._process = subprocess.Popen(
            ["bochs-bin", "-q", "-f", "settings.txt"],
            cwd=folder,
            env={**os.environ, "TERM": "dumb"},
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        atexit.register(self.close)

    def serve(self, request, start):
        """The request's bytes from `start` on, after its calls."""
        with open(self._folder / "request.bin", "r+b") as disk:
            disk.write(request)
        commands = f'continue\nwritemem "answer.bin" {_REQUEST + start} {request.size - start}\ncalc 0xd0 * 256\n'
        # The product marks the end of what Bochs says.
        self._process.stdin.write(commands.encode())
        said = b""
        while b"0xd000 " not in said:
            assert select.select([self._process.stdout], [], [], _PATIENCE)[0], "a kernel does not end"
            said += (more := self._process.stdout.read(1 << 16))
            assert more, self._last_words(said)
        return np.fromfile(self._folder / "answer.bin", np.uint8)

    def _last_words(self, said):
        """With the addresses of the instruction and of the page that it missed."""
        log = (self._folder / "log.txt").read_text(errors="replace")
        addresses = re.findall(r"(?:RIP|CR2)=\w+", log)[-2:]
        return f"Bochs has stopped: {' '.join(addresses)}\n{said[-600:].decode(errors='replace')}"

    def close(self):
        self._process.kill()
        self._process.communicate()
        self._temporary.cleanup()
        atexit.unregister(self.close)


_computer = cache(_Computer)
