"""Each target's limits as data, the placement that follows from them, and the rewrites that a target asks for.

`snugnet.targets()` lists the built-in targets: like every command, `snugnet targets` is a function of the same name,
so this package can be called.
"""

from __future__ import annotations

import sys
from types import ModuleType

from snugnet.targets.catalogue import TargetLike, available, find_target
from snugnet.targets.target import Target

__all__ = ["Target", "TargetLike", "available", "find_target"]


class _Listing(ModuleType):
    def __call__(self, *targets: TargetLike) -> list[Target]:
        """The targets with these names or TOML files, or else all the built-in ones."""
        return [find_target(target) for target in targets] or available()


sys.modules[__name__].__class__ = _Listing
