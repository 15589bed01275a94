"""Runs `explain` on whatever stops a script, or a notebook's cell."""

import pathlib
import runpy
import sys
import traceback
from collections.abc import Sequence
from typing import Any

from specbridge._core.errors import SpecMismatchError
from specbridge.mismatch.explaining import explain


def run_script(path: str, arguments: Sequence[str]) -> int:
    """Runs a script as `python path arguments` does, and gives its exit status."""
    sys.argv = [path, *arguments]
    sys.path.insert(0, str(pathlib.Path(path).resolve().parent))
    try:
        runpy.run_path(path, run_name="__main__")
    except Exception as error:
        found, own = explain(error), error.__traceback__
        while own and own.tb_frame.f_code.co_filename != path:
            own = own.tb_next
        sys.stdout.flush()
        traceback.print_exception(type(error), error, own)
        if not isinstance(error, SpecMismatchError):  # That has just said all there is.
            print(f"\nspecbridge: {found or 'this error is none that it knows'}", file=sys.stderr)
        return 1
    return 0


def watch_cells(shell: Any) -> None:
    if _explain_cell not in shell.events.callbacks["post_run_cell"]:
        shell.events.register("post_run_cell", _explain_cell)


def _explain_cell(result: Any) -> None:
    error = getattr(result, "error_in_exec", None)
    if error is not None and not isinstance(error, SpecMismatchError) and (found := explain(error)):
        from IPython.display import display

        display(found)
