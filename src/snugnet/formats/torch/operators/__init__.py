"""A converter for each PyTorch operator. Its parameters are those of the operator's schema, in order."""

from snugnet.discovery import import_all

import_all(__name__)
