"""Routines as code in this process: from memory, else from the disk cache, else from LLVM."""

from __future__ import annotations

import contextlib
import hashlib
import os
import threading
from collections.abc import Iterable, Sequence
from functools import cache as memoised
from typing import Any, Protocol

from llvmlite import binding

from snugnet.codegen import cache, compiler
from snugnet.codegen.isa import Isa, Machine
from snugnet.codegen.language import Function
from snugnet.progress import track


class Source(Protocol):
    """Something hashable whose `repr` says all that its code depends on."""

    def generate(self, name: str, isa: Isa) -> Function: ...


_GENERATING_PACKAGES = ("codegen", "reference")
"""Kernels take constants and tables from the reference."""
_MOST_COMPILERS = 4
"""A third of the work holds a lock, so more would gain little."""

_lock = threading.RLock()
_addresses: dict[Isa, dict[Source, int]] = {}
_linked: dict[str, int] = {}

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


@memoised
def _engine() -> Any:
    # The engine takes its target machine over, so it gets one of its own.
    machine = compiler.new_target_machine(Machine())
    # LLVM's own memory manager may map code and its constants over 2 GiB apart, and then aborts.
    return binding.create_mcjit_compiler(binding.parse_assembly(""), machine, use_lmm=True)


def symbol(source: Source, isa: Isa) -> str:
    """The name of its code, here and in the cache."""
    makers = b"".join(map(cache.source_digest, _GENERATING_PACKAGES))
    return "k" + hashlib.sha256(makers + repr((isa, source)).encode()).hexdigest()[:40]


def load(sources: Iterable[Source], isa: Isa) -> tuple[list[int], int]:
    """The address of each one's code, which lasts as long as the process, and how many had to be compiled."""
    sources = list(sources)
    with _lock:
        known = _addresses.setdefault(isa, {})
        addresses = [known.get(source) for source in sources]
        missing = [source for source, address in zip(sources, addresses, strict=True) if address is None]
        if not missing:
            return [address for address in addresses if address], 0
        names = {symbol(source, isa): source for source in dict.fromkeys(missing)}
        objects = _cached_objects(names)
        if absent := {name: source for name, source in names.items() if name not in objects and name not in _linked}:
            objects |= _compile(absent, isa)
            cache.KERNELS.trim()
        _link(objects)
        known.update({source: _linked[name] for name, source in names.items()})
        return [known[source] for source in sources], len(absent)


def load_cached(names: Sequence[str]) -> list[int] | None:
    """The addresses of these symbols, or None if any has yet to be compiled."""
    with _lock:
        _link(_cached_objects(dict.fromkeys(names)))
        return [_linked[name] for name in names] if all(name in _linked for name in names) else None


def _cached_objects(names: Iterable[str]) -> dict[str, bytes]:
    return {name: bytes(code) for name in names if name not in _linked and (code := cache.KERNELS.read(name))}


def _link(objects: dict[str, bytes]) -> None:
    engine = _engine()
    for content in objects.values():
        engine.add_object_file(binding.ObjectFileRef.from_data(content))
    engine.finalize_object()
    _linked.update({name: engine.get_function_address(name) for name in objects})


def _compile(sources: dict[str, Source], isa: Isa) -> dict[str, bytes]:
    """On all cores, and into the disk cache."""

    def build(name: str) -> bytes:
        return compiler.object_code(compiler.module_text([sources[name].generate(name, isa)]), isa.machine)

    objects = {}
    with contextlib.ExitStack() as stack:
        try:
            from concurrent.futures import ThreadPoolExecutor

            pool = ThreadPoolExecutor(min(_usable_cores(), _MOST_COMPILERS), "snugnet-compiler")
            stack.callback(pool.shutdown, cancel_futures=True)
            codes = pool.map(build, sources)
        except RuntimeError:  # No thread can start: there are too many, or the main one has ended.
            codes = map(build, sources)
        for name in track(sources, "Compiling kernels"):
            objects[name] = next(codes)
            cache.KERNELS.write(name, objects[name])
    return objects


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
