"""What CMSIS-NN lacks or gets wrong."""

from __future__ import annotations

from snugnet.consumers.flaws import Consumer

CMSIS_NN = Consumer("CMSIS-NN", "tflite", ())
