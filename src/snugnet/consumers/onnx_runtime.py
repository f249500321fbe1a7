"""What ONNX Runtime lacks or gets wrong."""

from __future__ import annotations

from snugnet.consumers.flaws import Consumer

ONNX_RUNTIME = Consumer("ONNX Runtime", "onnx", ())
