"""The parts of CPython's C interface that the native code uses."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from snugnet.codegen.dispatch import NumpyField
from snugnet.errors import UnsupportedError

_METH_FASTCALL = 0x80
OBJECT_HEADER = object.__basicsize__


class _MethodDef(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


@cache
def function_address(name: str) -> int:
    return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0


def _function(name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
    return ctypes.PYFUNCTYPE(result, *arguments)(function_address(name))


_new_function = _function("PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
_allocate_lock = _function("PyThread_allocate_lock", ctypes.c_void_p)
_acquire_lock = _function("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
_release_lock = _function("PyThread_release_lock", None, ctypes.c_void_p)
_free_lock = _function("PyThread_free_lock", None, ctypes.c_void_p)


@cache
def _definition(code: int) -> _MethodDef:
    return _MethodDef(b"run", code, _METH_FASTCALL, None)


def builtin_function(code: int, owner: object) -> Callable[..., bool]:
    """Native code as a Python function, which costs far less to call than one through ctypes."""
    function: Callable[..., bool] = _new_function(ctypes.addressof(_definition(code)), owner, None)
    return function


def held_lock() -> int:
    lock: int = _allocate_lock()
    _acquire_lock(lock, 1)
    return lock


def unlock(lock: int) -> None:
    """Whether or not it is held."""
    _acquire_lock(lock, 0)
    _release_lock(lock)


def free_lock(lock: int) -> None:
    unlock(lock)
    _free_lock(lock)


@cache
def check_array_layout() -> None:
    """Native code reads an array's fields where `NumpyField` has them, which holds for every NumPy 2 so far."""
    probe, size = np.zeros((2, 3), np.int16), ctypes.sizeof(ctypes.c_void_p)

    def field(word: int, kind: Any = ctypes.c_size_t) -> Any:
        return kind.from_address(id(probe) + OBJECT_HEADER + word * size).value

    found = [field(-1), field(NumpyField.DATA), field(NumpyField.DTYPE)]
    found += [field(NumpyField.RANK, ctypes.c_int), field(NumpyField.FLAGS, ctypes.c_int)]
    expected = [id(np.ndarray), probe.ctypes.data, id(probe.dtype), probe.ndim, probe.flags.num]
    if found != expected or tuple((ctypes.c_ssize_t * 2).from_address(field(NumpyField.SIZES))) != probe.shape:
        raise UnsupportedError(f"NumPy {np.__version__} lays its arrays out in a way that snugnet does not know")
