"""The two codes for weights.

Vela's own decoder ends the process on a damaged stream, so this one is generated, with every bound checked.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from snugnet.codegen import jit
from snugnet.codegen.cache import source_digest
from snugnet.codegen.host import best_isa
from snugnet.codegen.isa import Isa
from snugnet.codegen.language import I16, I32, POINTER, U32, Expr, Function, Index
from snugnet.errors import ModelError
from snugnet.ir import Array

_END, _NO_RUNS, _UNCOMPRESSED = 7, 6, 7
_CHUNK = 12
_SLICE_ROOM = (1 << 15) + 2 * _CHUNK
_PALETTE_ROOM = 32
_FAST_HEADER = 32


def decode_standard(stream: Array, count: int) -> Array:
    """`count` weights from slices of Golomb-Rice codes."""
    padded = np.concatenate([stream, np.zeros(4, np.uint8)])
    weights, work = np.zeros(count, np.int16), np.zeros(2 * _SLICE_ROOM + _PALETTE_ROOM, np.int32)
    if _native()(padded.ctypes.data, stream.size, weights.ctypes.data, count, work.ctypes.data) != count:
        raise _damaged(count)
    return weights


def decode_fast(stream: Array, count: int) -> Array:
    """`count` weights in the U85's fast code: bytes with an offset, or indices into sixteen values."""
    header = int.from_bytes(stream[:_FAST_HEADER].tobytes(), "little")
    bits = 8 if header & 1 else 2 if header & 2 else 4
    body = stream[_FAST_HEADER:]
    if 8 * body.size < count * bits:
        raise _damaged(count)
    if bits == 8:
        return np.asarray(body[:count].view(np.int8).astype(np.int16) - stream[13].astype(np.int8))
    folded = np.array([header >> 112 + 9 * n & 511 for n in range(16)], np.int16)
    indices = body[:, None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
    return np.asarray(np.where(folded & 1, -(folded >> 1), folded >> 1)[indices.reshape(-1)[:count]])


def _damaged(count: int) -> ModelError:
    return ModelError(f"its weight stream is damaged: it does not hold the {count:,} weights that the operation needs")


@cache
def _native() -> Callable[[int, int, int, int, int], int]:
    pointer, word = ctypes.c_void_p, ctypes.c_ssize_t
    (address,), _ = jit.load([_Decoder(source_digest("targets/ethos_u/emulator"))], best_isa())
    return ctypes.CFUNCTYPE(word, pointer, word, pointer, word, pointer)(address)


@dataclass(frozen=True)
class _Decoder:
    """Takes a stream and its length, zeroed weights and their count, and work space. Gives how many it met, or −1."""

    stamp: bytes
    """The cache of code knows only `codegen`'s source."""

    def generate(self, name: str, isa: Isa) -> Function:
        f = Function(name, isa.word, [POINTER, isa.word, POINTER, isa.word, POINTER], isa.word)
        stream, length, weights, count, work = f.parameters
        bits, palette, done = _Bits(f, stream, length), _Palette(f, work + 8 * _SLICE_ROOM), f.variable(0)
        with f.repeat() as stop_if:
            stop_if(bits.position.get() + 3 > 8 * length)
            run_bits = bits.take(3)
            with f.branch(run_bits.equals(_END)) as (ending, otherwise):
                with ending:
                    bits.position.set((bits.position.get() + 7) & -8)
                with otherwise:
                    piece = _Slice(f, bits, palette, work, run_bits)
                    piece.read_codes()
                    done.set(piece.expand(weights, done.get(), count))
        f.leave(done.get())
        return f


def _fail_if(condition: Expr) -> None:
    with condition.function.when(condition):
        condition.function.leave(condition.function.index(-1))


class _Bits:
    """Reads beyond the end give the zeros that follow the stream."""

    def __init__(self, f: Function, stream: Expr, length: Expr) -> None:
        self._f, self._stream, self._length, self.position = f, stream, length, f.variable(0)

    def take(self, count: Index) -> Expr:
        f, position = self._f, self.position.get()
        word = f.index((self._stream + (position >> 3).min(self._length)).load(U32))
        self.position.set(position + count)
        return word >> (position & 7) & (f.index(1) << count) - 1

    def check(self) -> None:
        _fail_if(self.position.get() > 8 * self._length)


class _Words:
    def __init__(self, start: Expr) -> None:
        self._start = start

    def __getitem__(self, index: Expr) -> Expr:
        return index.function.index((self._start + 4 * index).load(I32))

    def __setitem__(self, index: Expr, value: Expr) -> None:
        (self._start + 4 * index).store(value.to(I32))


class _Palette:
    def __init__(self, f: Function, room: Expr) -> None:
        self._f, self._entries = f, _Words(room)
        self._offset, self._size, self._width = f.variable(0), f.variable(0), f.variable(0)

    def read(self, bits: _Bits) -> None:
        self._offset.set(bits.take(5))
        size = bits.take(5)
        self._size.set(size + size.min(1))
        self._width.set(bits.take(3) + 2)
        with self._f.loop(0, self._size.get()) as index:
            self._entries[index] = bits.take(self._width.get())

    def index_bits(self) -> Expr:
        """Of an uncompressed index."""
        size = self._size.get()
        needed = sum((self._f.index(size > 1 << n) for n in range(1, 5)), self._f.index(1))
        return (size > 0).select(needed, self._width.get())

    def weight(self, index: Expr) -> Expr:
        size, entry = self._size.get(), self._entries[index & _PALETTE_ROOM - 1]
        folded = (index < size).select(entry, index - size + self._offset.get())
        return (folded & 1).equals(1).select(-(folded >> 1), folded >> 1)


class _Codes:
    """The indices or the zero runs of a slice. A chunk brings quotients, and the next one their remainders."""

    def __init__(self, f: Function, room: Expr, count: Expr, remainder_bits: Expr) -> None:
        self._f, self.values, self.count, self._remainder_bits = f, _Words(room), count, remainder_bits
        self.begun, self._finished, self._quotient = f.variable(0), f.variable(0), f.variable(0)

    def add(self, amount: Expr, ends: Expr) -> None:
        """Without a branch, since none could be predicted."""
        quotient = self._quotient.get() + amount
        self.values[self.begun.get()] = quotient
        self.begun.set(self.begun.get() + self._f.index(ends))
        self._quotient.set(ends.select(self._f.index(0), quotient))

    def finish(self, bits: _Bits, stop: Expr) -> None:
        stop = stop.min(self.count)
        with self._f.loop(self._finished.get(), stop) as index:
            self.values[index] = (self.values[index] << self._remainder_bits) + bits.take(self._remainder_bits)
        self._finished.set(stop)


class _Slice:
    def __init__(self, f: Function, bits: _Bits, palette: _Palette, work: Expr, run_bits: Expr) -> None:
        self._f, self._bits, self._palette = f, bits, palette
        count, index_bits, truncates, is_new = bits.take(15) + 1, bits.take(3), bits.take(1), bits.take(1)
        with f.when(is_new > 0):
            palette.read(bits)
        self._has_runs, self._is_plain = ~run_bits.equals(_NO_RUNS), index_bits.equals(_UNCOMPRESSED)
        _fail_if((self._has_runs & (run_bits > 3)) | index_bits.equals(6))
        index_bits = self._is_plain.select(palette.index_bits(), index_bits)
        self._truncates, self._leading_runs = truncates > 0, is_new
        self._indices = _Codes(f, work, count, index_bits)
        self._runs = _Codes(f, work + 4 * _SLICE_ROOM, self._has_runs.select(count + is_new, 0), run_bits)
        self._index_places = (self._is_plain & (index_bits > 5)).select(f.index(8), _CHUNK)
        self._run_places = (run_bits < 3).select(f.index(_CHUNK), 8)

    def read_codes(self) -> None:
        f, bits, indices, runs = self._f, self._bits, self._indices, self._runs
        with f.repeat() as stop_if:
            indices_before, runs_before = indices.begun.get(), runs.begun.get()
            lead = self._has_runs.select(indices_before - runs_before, 0)
            with_indices = (lead < 8) & (indices_before < indices.count)
            with_runs = (lead >= 0) & (runs_before < runs.count)
            firsts = bits.take((with_indices & ~self._is_plain).select(f.index(_CHUNK), 0))
            with f.when(with_runs):
                unary = bits.take(self._run_places)
                with f.loop(0, self._run_places) as place:
                    bit = unary >> place & 1
                    runs.add(bit, bit.equals(0))
            with f.when(with_indices), f.loop(0, self._index_places) as place:
                first = firsts >> place & 1
                second = bits.take(first)
                indices.add(first + second, second.equals(0) | self._truncates)
            indices.begun.set(indices.begun.get().min(indices.count))
            indices.finish(bits, indices_before)
            runs.finish(bits, runs_before)
            bits.check()
            stop_if(~(with_indices | with_runs))

    def expand(self, weights: Expr, start: Expr, room: Expr) -> Expr:
        """Put the weights among the zeros from `start` on, and give where they end."""
        f, runs = self._f, self._runs.values
        leads = self._has_runs & (self._leading_runs > 0)
        position = f.variable(start + leads.select(runs[f.index(0)], 0))
        with f.loop(0, self._indices.count) as number:
            at = position.get()
            _fail_if((at < 0) | (at >= room))
            (weights + 2 * at).store(self._palette.weight(self._indices.values[number]).to(I16))
            position.set(at + 1 + self._has_runs.select(runs[number + self._leading_runs], 0))
        return position.get()
