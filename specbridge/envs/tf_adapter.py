"""An adapter as a `TFEnvironment`: no TensorFlow op when eager, and one Python call in a graph."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from specbridge.convert.leaf import Array
from specbridge.convert.nests import Layout
from specbridge.convert.paths import ACTION
from specbridge.envs.actions import ACTION_REFUSED
from specbridge.envs.adapter import PyAdapter
from specbridge.mismatch.refusals import Gate
from specbridge.runtime import call_from_graph, tf, tf_agents, to_tensor, unconverted


@functools.lru_cache(maxsize=64)
def _shared_tensor(value: float, dtype: Any) -> Any:
    """Making a tensor costs as much as a step does, and step types and discounts repeat."""
    return to_tensor(np.array([value], dtype))


class TFAdapter(tf_agents.environments.TFPyEnvironment):
    """A `TFEnvironment` over the `PyAdapter` in `pyenv`. One environment is a batch of 1."""

    def __init__(self, env: PyAdapter) -> None:
        # The parent is inherited for drivers' isinstance tests; its set-up adds a batching layer.
        from_spec = tf_agents.specs.from_spec
        specs = from_spec(env.time_step_spec()), from_spec(env.action_spec())
        tf_agents.environments.TFEnvironment.__init__(self, *specs, env.batch_size or 1)
        self._env = env
        self._is_single = not env.batched
        self._layout = Layout(env.time_step_spec())
        self._outputs = [((self.batch_size, *s.shape), s.dtype) for s in self._layout.leaves]
        shared = [path in (("step_type",), ("discount",)) for path in self._layout.paths]
        self._is_shared = [self._is_single and is_shared for is_shared in shared]
        self._action_layout = env.actions.shown_coder.layout
        self._actions = Gate(env.actions.shown_coder, (self.batch_size,), ACTION, ACTION_REFUSED)
        self._lock = threading.Lock()

    def network_observation_spec(self) -> Any:
        """The spec to build a network from: the observation's, less any action mask."""
        return tf_agents.specs.from_spec(self._env.network_observation_spec())

    @unconverted
    def render(self, mode: str = "rgb_array") -> Any:
        """The pictures, with a batch axis, as a tensor; None in a mode that returns none."""
        if not tf.executing_eagerly():
            return call_from_graph(lambda: [self._pictures(mode)], (), [(None, np.uint8)])[0]
        pictures = self._pictures(mode)
        return None if pictures is None else tf.constant(pictures)

    def close(self) -> None:
        self._env.close()

    def _pictures(self, mode: str) -> Any:
        pictures = self._env.render(mode)
        return np.asarray(pictures)[None] if self._is_single and pictures is not None else pictures

    @unconverted
    def _current_time_step(self) -> Any:
        return self._run(lambda: self._env._current_time_step or self._env.reset())

    def _reset(self) -> Any:
        return self._run(self._env.reset)

    @unconverted
    def _step(self, actions: Any) -> Any:
        if tf.executing_eagerly():
            return self._as_tensors(self._arrays(self._env.step, actions))
        step, pack = self._env.step, self._action_layout.pack
        inputs = self._actions.admit_symbolic(actions)
        arrays = call_from_graph(
            lambda *flat: self._arrays(step, pack(flat)), inputs, self._outputs
        )
        return self._layout.pack(arrays)

    @unconverted
    def _run(self, produce: Callable[[], Any]) -> Any:
        if tf.executing_eagerly():
            return self._as_tensors(self._arrays(produce))
        return self._layout.pack(call_from_graph(lambda: self._arrays(produce), (), self._outputs))

    def _arrays(self, produce: Callable[..., Any], *arguments: Any) -> Sequence[Array]:
        with self._lock:
            arrays = self._layout.flatten(produce(*arguments))
        return [array[None] for array in arrays] if self._is_single else arrays

    def _as_tensors(self, arrays: Sequence[Array]) -> Any:
        return self._layout.pack(
            [
                _shared_tensor(array.item(), array.dtype) if is_shared else to_tensor(array)
                for array, is_shared in zip(arrays, self._is_shared, strict=True)
            ]
        )
