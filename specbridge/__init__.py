"""Train TF-Agents agents on Gymnasium environments, with no glue and no silent mismatches.

Names load on first use, so that only the calls that need TensorFlow wait for its import.
"""

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from specbridge.convert.misfit import Mismatch as Mismatch
    from specbridge.convert.misfit import UnsupportedSpaceError as UnsupportedSpaceError
    from specbridge.convert.spaces import register_space as register_space
    from specbridge.convert.specs import to_array_spec as to_array_spec
    from specbridge.convert.specs import to_gym_space as to_gym_space
    from specbridge.convert.specs import to_tf_spec as to_tf_spec
    from specbridge.envs.adapter import PyAdapter as PyAdapter
    from specbridge.envs.factories import to_py_env as to_py_env
    from specbridge.envs.factories import to_tf_env as to_tf_env
    from specbridge.envs.tf_adapter import TFAdapter as TFAdapter
    from specbridge.envs.to_gym import to_gym_env as to_gym_env
    from specbridge.inference.batching import to_batch as to_batch
    from specbridge.inference.prediction import predict as predict
    from specbridge.mismatch.checking import check_env as check_env
    from specbridge.mismatch.codecs import Codec as Codec
    from specbridge.mismatch.codecs import codec as codec
    from specbridge.mismatch.diffing import assert_matches as assert_matches
    from specbridge.mismatch.diffing import diff as diff
    from specbridge.mismatch.explaining import explain as explain
    from specbridge.mismatch.report import Diff as Diff
    from specbridge.mismatch.report import SpecMismatchError as SpecMismatchError
    from specbridge.replay.factories import make_prioritized_buffer as make_prioritized_buffer
    from specbridge.replay.factories import make_replay_buffer as make_replay_buffer
    from specbridge.replay.local import UniformBuffer as UniformBuffer
    from specbridge.replay.prioritized import PrioritizedBuffer as PrioritizedBuffer
    from specbridge.replay.remote import ReverbBuffer as ReverbBuffer
    from specbridge.replay.remote import make_reverb_buffer as make_reverb_buffer
    from specbridge.replay.remote import make_reverb_table as make_reverb_table
    from specbridge.replay.windows import NotEnoughDataError as NotEnoughDataError

_NAMES_BY_MODULE = {
    "convert.misfit": ["Mismatch", "UnsupportedSpaceError"],
    "convert.spaces": ["register_space"],
    "convert.specs": ["to_array_spec", "to_gym_space", "to_tf_spec"],
    "envs.adapter": ["PyAdapter"],
    "envs.factories": ["to_py_env", "to_tf_env"],
    "envs.tf_adapter": ["TFAdapter"],
    "envs.to_gym": ["to_gym_env"],
    "inference.batching": ["to_batch"],
    "inference.prediction": ["predict"],
    "mismatch.checking": ["check_env"],
    "mismatch.codecs": ["Codec", "codec"],
    "mismatch.diffing": ["assert_matches", "diff"],
    "mismatch.explaining": ["explain"],
    "mismatch.report": ["Diff", "SpecMismatchError"],
    "replay.factories": ["make_prioritized_buffer", "make_replay_buffer"],
    "replay.local": ["UniformBuffer"],
    "replay.prioritized": ["PrioritizedBuffer"],
    "replay.remote": ["ReverbBuffer", "make_reverb_buffer", "make_reverb_table"],
    "replay.windows": ["NotEnoughDataError"],
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

# Python 3.12 gets a TensorFlow that binds Keras 3 at import, unless it is told otherwise first.
if sys.version_info >= (3, 12) and "tensorflow" not in sys.modules:
    os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")

if not TYPE_CHECKING:
    __all__ = sorted(_MODULE_OF)

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'specbridge' has no attribute {name!r}")
        module = importlib.import_module(f"specbridge.{_MODULE_OF[name]}")
        globals()[name] = getattr(module, name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
