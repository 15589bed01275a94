"""The factories of local buffers: thin presets over one store."""

import math
from typing import Any

from specbridge.convert.misfit import Misfit
from specbridge.mismatch.refusals import refusal
from specbridge.replay.contract import Contract, fixed_window_length, positive
from specbridge.replay.local import UniformBuffer, require_room
from specbridge.replay.prioritized import PrioritizedBuffer
from specbridge.replay.store import Store


def make_replay_buffer(
    agent: Any,
    env: Any,
    *,
    capacity: int = 100_000,
    frame_stack: int | None = None,
    seed: int | None = None,
) -> UniformBuffer:
    """A uniform `ReplayBuffer` whose `data_spec` is `agent.collect_data_spec`.

    Args:
        env: a `PyEnvironment`, a `TFEnvironment`, or a Gymnasium environment as its default
            adapter shows it. It gives the batch size, and the agent must fit it.
        capacity: frames over all environments, rounded down to a multiple of their number.
        frame_stack: the depth of a `FrameStackObservation`, to store each of its frames once.
        seed: for sampling.
    """
    contract = Contract(agent, env)
    store = _make_store(contract, capacity, frame_stack, contract.train_length or 1)
    return UniformBuffer(store, seed, contract.train_length)


def make_prioritized_buffer(
    agent: Any,
    env: Any,
    *,
    alpha: float = 0.6,
    capacity: int = 100_000,
    frame_stack: int | None = None,
    num_steps: int | None = None,
    seed: int | None = None,
) -> PrioritizedBuffer:
    """As `make_replay_buffer`, but windows are drawn in proportion to `priority ** alpha`.

    A priority belongs to a window, so all have one length: `num_steps`, which defaults to the
    agent's `train_sequence_length`, or to 1 where it has none.
    """
    if not 0 <= alpha < math.inf:
        raise ValueError(f"alpha must be a finite number from 0 up, not {alpha}.")
    contract, length = Contract(agent, env), fixed_window_length(agent, num_steps)
    store = _make_store(contract, capacity, frame_stack, length)
    return PrioritizedBuffer(store, seed, length, float(alpha))


def _make_store(contract: Contract, capacity: int, frame_stack: int | None, length: int) -> Store:
    rows = positive("capacity", capacity) // contract.num_envs
    require_room(rows, contract.num_envs, length)
    depth = None if frame_stack is None else positive("frame_stack", frame_stack)
    try:
        return Store(contract, rows, depth)
    except Misfit as misfit:
        raise refusal(misfit, "The observations are not stacks of frames.") from None
