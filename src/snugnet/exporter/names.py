"""The name of an export, which starts its symbols and is the stem of its header."""

from __future__ import annotations

import re
import warnings

from snugnet.errors import InputError

_INCLUDED = "stdint"
# Those of standard C, and the one that all of glibc's and musl's include.
_LIBRARY_HEADERS = """assert complex ctype errno features fenv float inttypes iso646 limits locale math setjmp signal
    stdalign stdarg stdatomic stdbit stdbool stdckdint stddef stdio stdlib stdnoreturn string tgmath threads time uchar
    wchar wctype"""


def check_name(name: object) -> None:
    """File names are compared without their case, as on Windows and macOS."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) or name == "llvm":
        raise InputError(f"the name must be a C identifier that starts with a letter, other than llvm, not {name!r}")
    stem = name.lower()
    if stem == _INCLUDED:
        raise InputError(f"the name cannot be {name!r}: its header needs <{stem}.h>, and would include itself")
    if stem in _LIBRARY_HEADERS.split():
        warnings.warn(f"{name}.h can hide the C library's <{stem}.h>; give the export another name", stacklevel=3)
