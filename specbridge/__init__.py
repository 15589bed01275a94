"""Train TF-Agents agents on Gymnasium environments, with no glue and no silent mismatches.

The public names are listed in `__init__.pyi`. They load on first use, so that only the calls that
need TensorFlow wait for its import.
"""

import os
import sys

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# From Python 3.12 on, TensorFlow binds Keras 3 at import, unless it is told otherwise first.
if sys.version_info >= (3, 12) and "tensorflow" not in sys.modules:
    os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")


def load_ipython_extension(shell: object) -> None:
    """`%load_ext specbridge` shows a diagnosis after each cell that fails."""
    from specbridge.mismatch.running import watch_cells

    watch_cells(shell)
