"""A table of a Reverb server, with a time limit on every call: Reverb's own wait for ever."""

import concurrent.futures
import functools
import math
import threading
import time
from collections.abc import Callable
from typing import Any, NoReturn

from specbridge._core.errors import NotEnoughDataError
from specbridge._core.paths import quote

_POLL_SECONDS = 0.02


def import_reverb() -> Any:
    try:
        import reverb
    except ModuleNotFoundError as error:
        raise ImportError(
            'Reverb is not installed. In a checkout of specbridge, run: pip install ".[reverb]" '
            "(on Linux, with Python 3.10 or 3.11)."
        ) from error
    return reverb


def _in_background(call: Callable[[], Any]) -> "concurrent.futures.Future[Any]":
    """Runs a call that has no time limit of its own on a thread that can be left behind."""
    outcome: concurrent.futures.Future[Any] = concurrent.futures.Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome


class Connection:
    def __init__(self, address: str, table: str, timeout: float) -> None:
        self.reverb = import_reverb()
        self.client = self.reverb.Client(address)
        self.address, self.table, self.timeout = address, table, timeout
        self._sampling = threading.Lock()
        # A draw that ran out of time goes on, and what it takes from the table is served next.
        self._unfinished: concurrent.futures.Future[Any] | None = None
        self._drawn: list[Any] = []
        self._is_unlimited = False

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

    def sample(self, count: int) -> list[Any]:
        """Items, each as its key, its probability, three more fields of info, and its leaves."""
        with self._sampling:
            while len(self._drawn) < count:
                if self._unfinished is None:
                    wanted = count - len(self._drawn)
                    if not self._is_unlimited:
                        self._wait_until_it_can_give(wanted)
                    self._unfinished = _in_background(functools.partial(self._draw, wanted))
                if not concurrent.futures.wait([self._unfinished], self.timeout).done:
                    self._refuse_sample(self.table_info(), count)
                finished, self._unfinished = self._unfinished, None
                self._drawn += finished.result()
            items, self._drawn = self._drawn[:count], self._drawn[count:]
        return items

    def _draw(self, count: int) -> list[Any]:
        # Client.sample is this with a buffer of 1, which costs a round trip for every item.
        sampler = self.client._client.NewSampler(self.table, count, count)
        return [sampler.GetNextTrajectory() for _ in range(count)]

    def _wait_until_it_can_give(self, count: int) -> None:
        """Asking sooner would take items from a queue, or a budget, and not serve them."""
        deadline = time.monotonic() + self.timeout
        while not _can_give(info := self.table_info(), count):
            if time.monotonic() > deadline:
                self._refuse_sample(info, count)
            time.sleep(_POLL_SECONDS)
        self._is_unlimited = not info.max_times_sampled and info.rate_limiter_info.min_diff < -1e300

    def _refuse_sample(self, info: Any, count: int) -> NoReturn:
        self._is_unlimited = False
        least = info.rate_limiter_info.min_size_to_sample
        need = (
            f"needs {least}"
            if info.current_size < least
            else f"of {count} is more than its rate limiter allows"
        )
        raise NotEnoughDataError(
            f"Table {quote(self.table)} has {info.current_size} windows after {self.timeout:g} s, "
            f"and a sample {need}. Start a collector first, or pass a longer timeout."
        )

    def clear(self) -> None:
        outcome = _in_background(lambda: self.client.reset(self.table))
        if not concurrent.futures.wait([outcome], self.timeout).done:
            self.fail()
        outcome.result()
        self._drawn, self._is_unlimited = [], False

    def flush(self, writer: Any) -> None:
        """Waits until the server has all that was written. If it has not, the writer keeps it."""
        try:
            writer.flush(timeout_ms=math.ceil(self.timeout * 1000))
        except self.reverb.errors.DeadlineExceededError:
            self.table_info()
            raise ConnectionError(
                f"The rate limiter of table {quote(self.table)} took no more windows within "
                f"{self.timeout:g} s. Start a learner, or pass a longer timeout, and send this "
                "step again."
            ) from None

    def fail(self) -> NoReturn:
        raise ConnectionError(
            f"The Reverb server at {self.address} did not answer within {self.timeout:g} s. "
            "Check that it is running at that host and port, or pass a longer timeout."
        ) from None


def _can_give(info: Any, count: int) -> bool:
    limiter = info.rate_limiter_info
    budget = (
        limiter.insert_stats.completed * limiter.samples_per_insert - limiter.sample_stats.completed
    )
    # A limiter may never allow a whole batch at once; then it is drawn as items come.
    count = min(
        count,
        info.max_size * (info.max_times_sampled or count),
        max(limiter.max_diff - limiter.min_diff - limiter.samples_per_insert + 1, 1),
    )
    has_enough = not info.max_times_sampled or info.current_size * info.max_times_sampled >= count
    return bool(
        has_enough
        and info.current_size >= limiter.min_size_to_sample
        and budget - count >= limiter.min_diff
    )
