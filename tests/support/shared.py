"""Third-party models and samples, which lie beside the checkout and not in it."""

import os
from pathlib import Path

import pytest

SHARED = Path(os.environ.get("SNUGNET_SHARED") or Path(__file__).resolve().parents[3] / "shared")


def unavailable(reason):
    """Skip the test, or fail it in CI, where everything is meant to be there."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def shared(relative):
    path = SHARED / relative
    if not path.exists():
        unavailable(f"needs {relative} from the folder 'shared' beside the checkout")
    return path


def model_path(name):
    return shared(f"models/{name}")


def model_names(*suffixes):
    """Names to parametrise over. Without the corpus there is one, whose test then skips or fails."""
    names = sorted(path.name for path in (SHARED / "models").glob("*") if path.suffix in suffixes)
    return names or [f"absent{suffixes[0]}"]
