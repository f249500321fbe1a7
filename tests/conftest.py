"""Each run of the tests has a kernel cache of its own, unless SNUGNET_CACHE names one."""

import os
import shutil
import tempfile
from functools import partial


def pytest_configure(config):
    # The workers of pytest-xdist start later, and inherit the variable.
    if not os.environ.get("SNUGNET_CACHE"):
        os.environ["SNUGNET_CACHE"] = folder = tempfile.mkdtemp(prefix="snugnet-kernels-")
        config.add_cleanup(partial(shutil.rmtree, folder, ignore_errors=True))
