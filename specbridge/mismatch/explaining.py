"""`explain`: the cause of an error of TF-Agents, from its traceback's values or from its text."""

import functools
import re
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from specbridge._core.arguments import derives_from
from specbridge._core.errors import Diff, Mismatch, SpecMismatchError
from specbridge.mismatch import texts
from specbridge.mismatch.frames import EARLY_READERS, read_frame
from specbridge.mismatch.known import recognise

# A message may print whole arrays, and its words are at its two ends.
_READ_CHARACTERS = 20_000


def explain(error: BaseException | str) -> Diff | None:
    """Names the cause of an error in a script that uses TF-Agents, and its fix.

    It uses the values in the traceback where there are any, and else the error's text. It patches
    nothing, and runs none of the script.

    Args:
        error: the exception, or the text of its message or traceback.

    Returns:
        The mismatches, or None for an error that it does not know.

    Example:
        >>> sb.explain("TypeError: 'TFUniformReplayBuffer' object is not callable")
        1 mismatch:
          observers  wrong object: expected a function of a Trajectory, found the buffer itself
              fix: pass buffer.add_batch
    """
    causes = [] if isinstance(error, str) else list(_chain(error))
    for cause in causes:
        if isinstance(cause, SpecMismatchError):
            return cause.diff
    frames = [
        (frame, cause) for cause in causes for frame, _ in traceback.walk_tb(cause.__traceback__)
    ]
    raw = _ends(error if isinstance(error, str) else f"{type(error).__name__}: {error}")
    raw = re.sub(r"\x1b\[[\d;]*m", "", raw).replace("\r\n", "\n")  # As pasted from a notebook.
    message = " ".join(raw.split())
    places = " ".join(f"{frame.f_code.co_filename} {frame.f_code.co_name}" for frame, _ in frames)
    readers: list[Callable[[], list[Mismatch]]] = [
        lambda: texts.our_own(raw),
        *(
            functools.partial(read, frame)
            for frame, _ in frames
            for read in EARLY_READERS
            if _is_about_values(error)
        ),
        lambda: texts.saved_policy_call(message),
        lambda: recognise(message, f"{places} {message}", values_first=False),
        # The outermost check knows the most: it has the whole nests, and which is the spec.
        *(
            functools.partial(read_frame, frame, cause)
            for frame, cause in frames
            if _is_about_values(error)
        ),
        lambda: recognise(message, f"{places} {message}", values_first=True),
    ]
    return next((Diff(found) for read in readers if (found := _quietly(read))), None)


def _is_about_values(error: Any) -> bool:
    """An interrupt, or a name that is not defined, may pass through the same frames."""
    return isinstance(error, ValueError | TypeError | AttributeError | LookupError) or derives_from(
        error, "tensorflow", "InvalidArgumentError"
    )


def _quietly(read: Callable[[], list[Mismatch]]) -> list[Mismatch]:
    """A frame of a failed call may hold anything, and a second error would hide the first."""
    try:
        return read()
    except (AttributeError, LookupError, TypeError, ValueError):
        return []


def _ends(text: str) -> str:
    is_short = len(text) <= 2 * _READ_CHARACTERS
    return text if is_short else f"{text[:_READ_CHARACTERS]} {text[-_READ_CHARACTERS:]}"


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """The error and those it restates, as Keras does with a copy that lacks some frames."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or (error.__context__ if error.__suppress_context__ else None)
