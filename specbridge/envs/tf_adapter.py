"""An adapter as a `TFEnvironment`: no TensorFlow op when eager, and one Python call in a graph."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from specbridge._core.leaf import Array
from specbridge._core.nests import Layout, Nest
from specbridge._tf import tf, tf_agents
from specbridge._tf.graph import call_python, unconverted
from specbridge.envs.adapter import PyAdapter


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
        self._actions = env.encoding.shown_actions
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._env,)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._env, name)

    def network_observation_spec(self) -> Nest:
        """The spec to build a network from: the observation's, less any action mask."""
        return tf_agents.specs.from_spec(self._env.network_observation_spec())

    @unconverted
    def render(self, mode: str = "rgb_array") -> Any:
        """The pictures, with a batch axis, as a tensor; None in a mode that returns none."""
        if not tf.executing_eagerly():
            return call_python(lambda: [self._pictures(mode)], (), [(None, np.uint8)])[0]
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
            return self._run(lambda: self._env.step(actions))
        inputs = self._actions.check_symbolic(actions, (self.batch_size,))
        pack = self._actions.layout.pack
        return self._run(lambda *arrays: self._env.step(pack(arrays)), inputs)

    @unconverted
    def _run(self, produce: Callable[..., Any], inputs: Sequence[Any] = ()) -> Any:
        """The time step that `produce(*inputs)` gives, as tensors with a batch axis."""

        def arrays(*arguments: Array) -> Sequence[Array]:
            with self._lock:
                return self._batched_leaves(produce(*arguments))

        return self._layout.pack(call_python(arrays, inputs, self._outputs))

    def _batched_leaves(self, time_step: Any) -> Sequence[Array]:
        arrays = self._layout.flatten(time_step)
        return [array[None] for array in arrays] if self._is_single else arrays
