"""Lets a write clean up before a signal ends the process."""

from __future__ import annotations

import signal
import threading
from types import FrameType
from typing import Any

_STOPPING = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class OrderlyStop:
    """Within the block, a signal that would end the process unwinds the block first. After `hold`, it waits.

    The handlers are not left in place, since Python runs none while the main thread is in native code.
    """

    def __init__(self) -> None:
        self._handlers: dict[int, Any] = {}
        self._pending: list[int] = []
        self._held = False

    def __enter__(self) -> OrderlyStop:
        if threading.current_thread() is threading.main_thread():
            for number in _STOPPING:
                if (handler := signal.getsignal(number)) not in (signal.SIG_IGN, None):
                    self._handlers[number] = handler
                    signal.signal(number, self._receive)
        return self

    def hold(self) -> None:
        self._held = True

    def __exit__(self, *error: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        for number in self._pending:
            signal.raise_signal(number)

    def _receive(self, number: int, frame: FrameType | None) -> None:
        if self._held:
            self._pending.append(number)
        elif callable(handler := self._handlers[number]):
            # Without the frame, since the command line's handler would not unwind from inside an import.
            handler(number, None)
        else:
            self.hold()
            self._pending.append(number)
            raise SystemExit(128 + number)
