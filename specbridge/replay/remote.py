"""Replay shared between processes and machines, through a Reverb server that the user starts."""

import contextlib
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from specbridge._core.arguments import whole_number
from specbridge._core.errors import SpecMismatchError, refusal, refuse_any
from specbridge._core.leaf import Array, Leaf
from specbridge._core.nests import map_with_path
from specbridge._core.paths import quote
from specbridge._core.walk import find_mismatches
from specbridge._tf import tf, tf_agents
from specbridge.encoding.agents import Idle
from specbridge.encoding.encoding import Encoding
from specbridge.envs import sources
from specbridge.envs.journal import digest
from specbridge.mismatch.diffing import as_parts
from specbridge.mismatch.rules import ShapeAndDtypeRule
from specbridge.replay.buffer import Buffer, require_length
from specbridge.replay.connection import Connection, import_reverb
from specbridge.replay.fitting import collect_data_spec, fixed_window_length, schema_for
from specbridge.replay.links import Links
from specbridge.replay.schema import Schema

if TYPE_CHECKING:
    import reverb

DEFAULT_TABLE = "specbridge"
# Steps are remembered for this many windows' time, for environments that take turns.
_KEPT_WINDOWS = 4
_CHUNK_BYTES = 512
_FIX = "make the table with specbridge.make_reverb_table(agent)"


def make_reverb_table(
    agent: tf_agents.agents.TFAgent,
    *,
    name: str = DEFAULT_TABLE,
    capacity: int = 100_000,
    num_steps: int | None = None,
) -> "reverb.Table":
    """Makes a uniform, first-in first-out table of the agent's windows, for a `reverb.Server`.

    Args:
        agent: its `collect_data_spec`, with a time axis, is the table's signature.
        name: the table's.
        capacity: in windows.
        num_steps: the length of every window. It defaults to the agent's `train_sequence_length`,
            and to 1 for a bandit or behavioural cloning.

    Returns:
        The table.

    Raises:
        ImportError: Reverb is not installed.
        ValueError: the agent trains on sequences, and `num_steps` is missing.

    Example:
        >>> sb.make_reverb_table(agent, capacity=500).info.max_size
        500
    """
    reverb, spec = import_reverb(), collect_data_spec(agent)
    length = fixed_window_length(agent, num_steps)
    return reverb.Table(
        name,
        sampler=reverb.selectors.Uniform(),
        remover=reverb.selectors.Fifo(),
        max_size=whole_number("capacity", capacity),
        rate_limiter=reverb.rate_limiters.MinSize(1),
        signature=map_with_path(lambda _, s: tf.TensorSpec((length, *s.shape), s.dtype), spec),
    )


def make_reverb_buffer(
    agent: tf_agents.agents.TFAgent,
    env: "sources.AnyEnv | Encoding",
    address: str,
    *,
    table: str = DEFAULT_TABLE,
    timeout: float = 10.0,
) -> "ReverbBuffer":
    """Makes a buffer over a table of a running server, for collectors and for learners.

    Args:
        agent, env: as for `make_replay_buffer`.
        address: the server's, as "host:port".
        table: the table's name.
        timeout: seconds after which a call that gets no answer, or no data, raises an error.

    Returns:
        A `ReplayBuffer` with `add_batch`, `sample` and `as_dataset`.

    Raises:
        ConnectionError: the server does not answer.
        SpecMismatchError: the agent does not fit `env`, or the table's signature.

    Example:
        >>> import reverb
        >>> server = reverb.Server([sb.make_reverb_table(agent)])
        >>> int(sb.make_reverb_buffer(agent, env, f"localhost:{server.port}").num_frames())
        0
        >>> server.stop()
    """
    if not 0 < timeout < math.inf:
        raise ValueError(f"timeout must be a positive number of seconds, not {quote(timeout)}.")
    return ReverbBuffer(schema_for(agent, env), env, Connection(address, table, timeout))


class ReverbBuffer(Buffer):
    """Each item of the table is one sound window of one environment. `num_frames` counts them.

    `make_reverb_buffer` makes one.
    """

    def __init__(self, schema: Schema, env: Any, connection: Connection) -> None:
        info = connection.table_info()
        self._window_length = _checked_length(schema, info.signature)
        super().__init__(schema, env, info.max_size, self._window_length)
        self._connection = connection
        self._links = Links(_KEPT_WINDOWS * (self._window_length or 1) * schema.num_envs)
        self._cells: list[Any] = [None] * self._links.capacity  # The writer's handle of each step.
        self._writer: Any = None
        self._unconfirmed: int | None = None  # The digest of a row that the server may yet take.

    def _write(self, arrays: Sequence[Array]) -> None:
        if self._window_length is None:
            raise ValueError(f"The table does not say how long its windows are; {_FIX}.")
        if self._writer is None:
            self._writer = self._new_writer()
        if self._unconfirmed is not None:
            self._connection.flush(self._writer)
            is_sent_again, self._unconfirmed = self._unconfirmed == digest(arrays), None
            if is_sent_again:
                return
        self._neighbours.add(arrays, self._links, self._send)
        # Waiting for the server each time means that a collector that dies has lost nothing.
        try:
            self._connection.flush(self._writer)
        except BaseException:
            self._unconfirmed = digest(arrays)
            raise

    def _note_refusal(self, items: Any) -> None:
        # A row that the writer still holds is not lost.
        if self._unconfirmed is None or self._unconfirmed != self._digest_of(items):
            super()._note_refusal(items)

    def _digest_of(self, items: Any) -> int | None:
        with contextlib.suppress(SpecMismatchError):
            return digest(self._cast(items))
        return None

    def _send(self, arrays: Sequence[Array], back: Any, flags: Any) -> None:
        # Reverb's Python wrapper takes several times as long as the writer within it.
        links, writer, length = self._links, self._writer._writer, self._window_length or 1
        first, count = links.written, self._schema.num_envs
        for env in range(count):
            self._cells[(first + env) % links.capacity] = writer.Append(
                [a[env, ...] for a in arrays]
            )
        links.make_room(count)
        links.append(count, self._schema.codes(arrays, flags), back)
        for step in range(first, first + count):
            if self._schema.rule.judge(links, step, length)[1]:
                cells = []
                for _ in range(length):
                    cells.append(self._cells[step % links.capacity])
                    step -= links.back.item(step % links.capacity)
                columns = [list(column) for column in zip(*reversed(cells), strict=True)]
                writer.CreateItem(self._connection.table, 1.0, columns, [False] * len(columns))

    def _new_writer(self) -> Any:
        # Reverb's own validation would repeat ours, and waits for the server without a limit.
        kept = self._links.capacity
        writer = self._connection.client.trajectory_writer(kept, validate_items=False)
        options = self._connection.reverb.pybind.ConstantChunkerOptions
        for position, leaf in enumerate(self._schema.codec.leaves):
            # A sample brings whole chunks with it, so only small leaves share one across a row.
            steps = max(
                min(_CHUNK_BYTES // max(leaf.size * leaf.dtype.itemsize, 1), self._schema.num_envs),
                1,
            )
            writer._writer.ConfigureChunker(position, options(steps, kept))
        return writer

    def _draw(self, count: int, length: int | None) -> tuple[list[Array], Array, Any]:
        items = self._connection.sample(count)
        keys, probabilities, *columns = zip(*items, strict=True)
        columns = columns[-len(self._layout.leaves) :]
        found = {len(step_types) for step_types in columns[0]}
        if length is not None and found != {length}:
            fix = f"pass num_steps={max(found)}, or write windows of {length}"
            raise refusal(
                "outer axis",
                f"windows of {length} steps",
                f"windows of {max(found - {length})}",
                fix,
            )
        ids = np.array(keys, np.uint64).view(np.int64)
        arrays = [
            np.array(column if length else [item[0] for item in column]) for column in columns
        ]
        return arrays, ids, probabilities

    def _check_length(self, length: int | None) -> None:
        if self._window_length is not None:
            require_length(length, self._window_length, "make_reverb_table")

    def _count(self) -> int:
        return int(self._connection.table_info().current_size)

    def _empty(self) -> None:
        with self._lock:
            self._connection.clear()
            self._links.oldest = self._links.written

    def _gather_all(self) -> NoReturn:
        raise NotImplementedError("A Reverb table has no order to read it in; sample from it.")

    def _single_deterministic_pass_dataset(self, **_: Any) -> NoReturn:
        self._gather_all()


def _checked_length(schema: Schema, signature: Any) -> int | None:
    """The length of the table's windows, if it is known. Refuses a signature that does not fit."""
    context, own = "The table's signature does not fit the agent.", schema.rule.train_length
    if signature is None:
        raise refusal("signature", "a table with a signature", "none", _FIX, (), context)
    table = as_parts(signature)
    first = getattr(table, "step_type", None)
    declared = first.shape[0] if isinstance(first, Leaf) and first.shape else None
    # Windows of another length are of no use to an agent that has one of its own.
    rule = ShapeAndDtypeRule((own or declared,))
    refuse_any(find_mismatches(as_parts(schema.data_spec), table, rule), context, _FIX)
    return declared or own or (1 if schema.rule.idle is Idle.NOWHERE else None)
