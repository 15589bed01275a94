import os

import pytest

from specbridge.envs import journal  # This also selects Keras 2, before TensorFlow loads.

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")


@pytest.fixture(autouse=True)
def _no_adapters_of_earlier_tests(monkeypatch):
    """A buffer knows the steps of every live adapter, and many tests take the same steps."""
    monkeypatch.setattr(journal, "_journals", {})
