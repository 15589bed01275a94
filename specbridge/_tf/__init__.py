"""The gate through which TensorFlow and TF-Agents are imported.

Every use of a private interface of TensorFlow is in this package.
"""

import importlib.util

import tensorflow as tf

__all__ = ["tf", "tf_agents"]  # Other modules take these from here, and so pass the gate.


def _require_keras_2() -> None:
    """With Keras 3, TF-Agents fails to import, or imports and builds networks without variables."""
    if (
        not tf.__version__.startswith("2.15.")
        and "tf_keras" not in tf.keras.layers.Dense.__module__
    ):
        raise ImportError(
            f"TF-Agents needs Keras 2, but TensorFlow {tf.__version__} is bound to Keras 3. "
            "Restart Python, and either import specbridge before tensorflow and keras, or set "
            "TF_USE_LEGACY_KERAS=1 in the environment."
        )


if not importlib.util.find_spec("tf_agents"):
    raise ImportError("TF-Agents is not installed. Run: pip install --no-deps tf-agents==0.19.0")
_require_keras_2()
import tf_agents  # noqa: E402

_require_keras_2()  # If the variable was set too late, that import has rebound tf.keras.
