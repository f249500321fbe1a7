"""Routines as code in this process: from memory, else from the disk cache, else from LLVM."""

from __future__ import annotations

import contextlib
import hashlib
import os
import threading
from collections.abc import Iterable
from functools import cache as memoised
from pathlib import Path
from typing import Any, Protocol

from llvmlite import binding

from snugnet.codegen import cache, compiler
from snugnet.codegen.isa import Isa, Machine
from snugnet.codegen.language import Function
from snugnet.progress import track


class Source(Protocol):
    """Something hashable whose `repr` says all that its code depends on."""

    def generate(self, name: str, isa: Isa) -> Function: ...


_MOST_COMPILERS = 4
"""A third of the work holds a lock, so more would gain little."""

_lock = threading.RLock()
_addresses: dict[Isa, dict[Source, int]] = {}

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


@memoised
def _generators_digest() -> bytes:
    digest = hashlib.sha256(f"{binding.llvm_version_info} {binding.get_process_triple()}".encode())
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.digest()


@memoised
def _engine() -> Any:
    # The engine takes its target machine over, so it gets one of its own.
    machine = compiler.new_target_machine(Machine())
    return binding.create_mcjit_compiler(binding.parse_assembly(""), machine)


def load(sources: Iterable[Source], isa: Isa) -> tuple[list[int], int]:
    """The address of each one's code, which lasts as long as the process, and how many had to be compiled."""
    sources = list(sources)
    with _lock:
        known = _addresses.setdefault(isa, {})
        addresses = [known.get(source) for source in sources]
        missing = [source for source, address in zip(sources, addresses, strict=True) if address is None]
        if not missing:
            return [address for address in addresses if address], 0
        compiled = _link(list(dict.fromkeys(missing)), isa, known)
        return [known[source] for source in sources], compiled


def _link(sources: list[Source], isa: Isa, known: dict[Source, int]) -> int:
    names = ["k" + hashlib.sha256(_generators_digest() + repr((isa, s)).encode()).hexdigest()[:40] for s in sources]
    objects = {name: cache.read(name) for name in names}
    absent = {name: source for name, source in zip(names, sources, strict=True) if objects[name] is None}
    if absent:
        objects.update(_compile(absent, isa))
        cache.trim()
    engine = _engine()
    for content in objects.values():
        engine.add_object_file(binding.ObjectFileRef.from_data(content))
    engine.finalize_object()
    known.update({source: engine.get_function_address(name) for name, source in zip(names, sources, strict=True)})
    return len(absent)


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
            cache.write(name, objects[name])
    return objects


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
