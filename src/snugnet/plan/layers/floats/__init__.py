"""The lowerings of float32 operators."""

from snugnet.discovery import import_all

import_all(__name__)
