"""Times specbridge beside its peers. Run `python -m benchmarks` from the repository root."""

import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import specbridge  # noqa: F401 (selects Keras 2 before TensorFlow is imported)
