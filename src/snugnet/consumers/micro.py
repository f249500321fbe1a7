"""What TFLite Micro lacks or gets wrong."""

from __future__ import annotations

from snugnet.consumers.flaws import Consumer

MICRO = Consumer("TFLite Micro", "tflite", ())
