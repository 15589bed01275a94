"""Replay shared between processes and machines, through a Reverb server that the user starts."""

import collections
import concurrent.futures
import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from specbridge.convert.leaf import Array, Leaf
from specbridge.convert.misfit import Mismatch
from specbridge.convert.nests import map_with_path
from specbridge.convert.paths import quote
from specbridge.mismatch.diffing import as_parts
from specbridge.mismatch.report import Diff, SpecMismatchError
from specbridge.mismatch.rules import ShapeAndDtypeRule
from specbridge.mismatch.walk import find_mismatches
from specbridge.replay.buffer import Buffer, require_length
from specbridge.replay.contract import Contract, collect_data_spec, fixed_window_length, positive
from specbridge.replay.windows import NotEnoughDataError, sound_starts
from specbridge.runtime import tf

DEFAULT_TABLE = "specbridge"
_POLL_SECONDS = 0.05


def _import_reverb() -> Any:
    try:
        import reverb
    except ModuleNotFoundError as error:
        raise ImportError(
            'Reverb is not installed. In a checkout of specbridge, run: pip install ".[reverb]" '
            "(on Linux, with Python 3.10 or 3.11)."
        ) from error
    return reverb


def make_reverb_table(
    agent: Any, *, name: str = DEFAULT_TABLE, capacity: int = 100_000, num_steps: int | None = None
) -> Any:
    """A uniform, first-in first-out `reverb.Table` of up to `capacity` of the agent's windows.

    Its signature is `agent.collect_data_spec` with a time axis of `num_steps`, which defaults to
    the agent's `train_sequence_length`, or to 1 where it has none.
    """
    reverb, spec = _import_reverb(), collect_data_spec(agent)
    length = fixed_window_length(agent, num_steps)
    return reverb.Table(
        name,
        sampler=reverb.selectors.Uniform(),
        remover=reverb.selectors.Fifo(),
        max_size=positive("capacity", capacity),
        rate_limiter=reverb.rate_limiters.MinSize(1),
        signature=map_with_path(lambda _, s: tf.TensorSpec((length, *s.shape), s.dtype), spec),
    )


def make_reverb_buffer(
    agent: Any, env: Any, address: str, *, table: str = DEFAULT_TABLE, timeout: float = 10.0
) -> "ReverbBuffer":
    """A buffer over a table of the server at `address` ("host:port"), for collectors and learners.

    A call that gets no answer, or no data, within `timeout` seconds raises an error.
    """
    if not 0 < timeout < math.inf:
        raise ValueError(f"timeout must be a positive number of seconds, not {quote(timeout)}.")
    connection = _Connection(address, table, timeout)
    return ReverbBuffer(Contract(agent, env), connection)


class _Connection:
    """A table of a server, with a time limit on every call: Reverb's own wait for ever."""

    def __init__(self, address: str, table: str, timeout: float) -> None:
        self.reverb = _import_reverb()
        self.client = self.reverb.Client(address)
        self.address, self.table, self.timeout = address, table, timeout

    def table_info(self) -> Any:
        try:
            tables = self.client.server_info(timeout=math.ceil(self.timeout))
        except self.reverb.errors.DeadlineExceededError:
            self.fail()
        if self.table not in tables:
            raise ValueError(
                f"The server at {self.address} has no table {quote(self.table)}. "
                f"Pass one of {sorted(tables)} as table=."
            )
        return tables[self.table]

    def wait_for_data(self) -> None:
        deadline = time.monotonic() + self.timeout
        while self.table_info().current_size == 0:
            if time.monotonic() > deadline:
                raise NotEnoughDataError(
                    f"Table {quote(self.table)} has 0 windows after {self.timeout:g} s, and a "
                    "sample needs 1. Start a collector first, or pass a longer timeout."
                )
            time.sleep(_POLL_SECONDS)

    def sample(self, count: int) -> list[tuple[Array, ...]]:
        """Keys, probabilities, three more fields of the sample's info, and then the leaves."""
        # Client.sample is this with a buffer of 1, which costs a round trip for every item.
        sampler = self.client._client.NewSampler(self.table, count, count)
        return list(zip(*(sampler.GetNextTrajectory() for _ in range(count)), strict=True))

    def within_limit(self, call: Callable[[], Any]) -> Any:
        """Runs a call that has no time limit of its own on a thread that can be left behind."""
        outcome: concurrent.futures.Future[Any] = concurrent.futures.Future()

        def run() -> None:
            try:
                outcome.set_result(call())
            except Exception as error:
                outcome.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        try:
            return outcome.result(self.timeout)
        except concurrent.futures.TimeoutError:
            self.fail()

    def fail(self) -> NoReturn:
        raise ConnectionError(
            f"The Reverb server at {self.address} did not answer within {self.timeout:g} s. "
            "Check that it is running at that host and port, or pass a longer timeout."
        ) from None


class ReverbBuffer(Buffer):
    """Each item of the table is one sound window of one environment. `num_frames` counts them."""

    def __init__(self, contract: Contract, connection: _Connection) -> None:
        info = connection.table_info()
        self._window_length = _checked_length(contract, info.signature)
        super().__init__(contract, info.max_size, self._window_length)
        self._connection = connection
        self._writers: list[Any] = []
        self._recent: collections.deque[list[Array]] = collections.deque(maxlen=self._window_length)

    def _write(self, arrays: Sequence[Array], follows_gap: bool) -> None:
        connection, length = self._connection, self._window_length
        if not self._writers:
            self._writers = [self._new_writer() for _ in range(self._contract.num_envs)]
        markers = [arrays[position].copy() for position in self._contract.marker_positions]
        self._recent.append([*markers, np.array([follows_gap])])
        is_sound = np.zeros(len(self._writers), bool)
        if len(self._recent) == length:
            by_row = [np.array(column) for column in zip(*self._recent, strict=True)]
            (is_sound,) = sound_starts(by_row, length, length == self._contract.train_length)
        for env, writer in enumerate(self._writers):
            writer.append([array[env, ...] for array in arrays])
            if is_sound[env]:
                writer.create_item(connection.table, 1.0, [c[-length:] for c in writer.history])
        # Waiting for the server each time means that a collector that dies has lost nothing.
        try:
            for writer in self._writers:
                writer.flush(timeout_ms=math.ceil(connection.timeout * 1000))
        except connection.reverb.errors.DeadlineExceededError:
            connection.fail()

    def _new_writer(self) -> Any:
        # Reverb's own validation would repeat ours, and waits for the server without a limit.
        length = self._window_length
        writer = self._connection.client.trajectory_writer(length, validate_items=False)
        for position in range(len(self._layout.leaves)):
            writer.configure((position,), num_keep_alive_refs=length, max_chunk_length=1)
        return writer

    def _draw(self, count: int, length: int | None) -> tuple[list[Array], Array, Any]:
        connection = self._connection
        connection.wait_for_data()
        keys, probabilities, *columns = connection.within_limit(lambda: connection.sample(count))
        ids = np.array(keys, np.uint64).view(np.int64)
        arrays = [np.array(column) for column in columns[-len(self._layout.leaves) :]]
        return [array[:, 0] for array in arrays] if length is None else arrays, ids, probabilities

    def _check_length(self, length: int | None) -> None:
        require_length(length, self._window_length, "make_reverb_table")

    def _count(self) -> int:
        return int(self._connection.table_info().current_size)

    def _empty(self) -> None:
        connection = self._connection
        with self._lock:
            connection.within_limit(lambda: connection.client.reset(connection.table))
            self._recent.clear()

    def _gather_all(self) -> NoReturn:
        raise NotImplementedError("A Reverb table has no order to read it in; sample from it.")

    def _single_deterministic_pass_dataset(self, **_: Any) -> NoReturn:
        self._gather_all()


def _checked_length(contract: Contract, signature: Any) -> int:
    """The length of the table's windows. Refuses a signature that does not fit the agent."""
    fix = "make the table with specbridge.make_reverb_table(agent)"
    found = [Mismatch((), "signature", "a table with a signature", "none", fix)]
    if signature is not None:
        table = as_parts(signature)
        first = getattr(table, "step_type", None)
        declared = first.shape[0] if isinstance(first, Leaf) and first.shape else None
        length = int(declared or contract.train_length or 1)
        # Windows of another length are of no use to an agent that has one of its own.
        rule = ShapeAndDtypeRule((contract.train_length or length,))
        found = find_mismatches(as_parts(contract.data_spec), table, rule)
        if not found:
            return length
    mismatches = (Mismatch(m.path, m.kind, m.expected, m.actual, fix) for m in found)
    raise SpecMismatchError(Diff(mismatches), "The table's signature does not fit the agent.")
