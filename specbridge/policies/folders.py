"""Replaces a folder in one step, so that a reader or a crash never finds half of it."""

import contextlib
import ctypes
import os
import pathlib
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence

_WORKING_DIRECTORY, _EXCHANGE = -100, 2  # Linux's AT_FDCWD and RENAME_EXCHANGE.


@contextlib.contextmanager
def replacing(folder: pathlib.Path, dropped: Sequence[str] = ()) -> Iterator[pathlib.Path]:
    """Gives a folder to fill, which then takes the place of `folder`.

    Entries of the old one that the new one lacks are kept, but for those named in `dropped`.
    """
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{folder.name}-", dir=folder.parent) as scratch:
        new = pathlib.Path(scratch, "new")
        new.mkdir()
        yield new
        if not folder.exists():
            new.rename(folder)
            return
        skipped = {*dropped, *os.listdir(new)}
        shutil.copytree(
            folder,
            new,
            True,
            lambda at, _: skipped if at == str(folder) else (),
            dirs_exist_ok=True,
        )
        exchange = (
            getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
        )
        here = _WORKING_DIRECTORY
        if not exchange or exchange(here, bytes(new), here, bytes(folder), _EXCHANGE):
            # Without an exchange, the old folder lies beside its place for an instant.
            old = folder.rename(f"{scratch}.old")
            try:
                new.rename(folder)
            finally:
                old.rename(pathlib.Path(scratch, "old") if folder.exists() else folder)
