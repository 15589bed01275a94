"""Where a store's arrays live: in memory, or in scratch files that are mapped into it."""

import ctypes
import math
import mmap
import os
import pathlib
import shutil
import sys
import tempfile

import numpy as np
import psutil
from numpy.typing import DTypeLike

from specbridge._core.leaf import Array, Shape

# TensorFlow takes an array without copying it only if it is aligned so.
ALIGNMENT = 64


def allocate(shape: Shape, dtype: DTypeLike, directory: pathlib.Path | None = None) -> Array:
    """A new, aligned array. Pages take room only once they are written."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if directory is None or not size:
        raw = np.empty(size + ALIGNMENT, np.uint8)
        return raw[-raw.ctypes.data % ALIGNMENT :][:size].view(dtype).reshape(shape)
    # The file has no name, so it goes with the last array that uses it, even after a crash.
    with tempfile.TemporaryFile(dir=directory) as file:
        file.truncate(size)
        if hasattr(os, "posix_fallocate"):  # A disk that filled up later would kill the process.
            os.posix_fallocate(file.fileno(), 0, size)
        mapped = mmap.mmap(file.fileno(), size)
    if hasattr(mmap, "MADV_RANDOM"):  # Reading ahead of a random sample only wastes the disk.
        mapped.madvise(mmap.MADV_RANDOM)
    return np.frombuffer(mapped, dtype).reshape(shape)


def release(array: Array) -> None:
    """Gives the whole pages of an array that will never be read again back to the system."""
    start = -(-array.ctypes.data // mmap.PAGESIZE) * mmap.PAGESIZE
    size = (array.ctypes.data + array.nbytes - start) // mmap.PAGESIZE * mmap.PAGESIZE
    if size > 0 and sys.platform == "linux":
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), mmap.MADV_DONTNEED)


def memory_limit(cgroups: pathlib.Path = pathlib.Path("/sys/fs/cgroup")) -> int:
    """The machine's memory, or the limit of this process's container if that is less."""
    own = pathlib.Path("/proc/self/cgroup")
    groups = (
        [line.split(":", 2)[2] for line in own.read_text().splitlines()] if own.exists() else []
    )
    folders = {
        folder for group in groups for folder in pathlib.PurePath(group.lstrip("/"), "x").parents
    }
    files = [cgroups / folder / "memory.max" for folder in folders]
    files += [cgroups / "memory" / folder / "memory.limit_in_bytes" for folder in folders]
    limits = (file.read_text().strip() for file in files if file.is_file())
    return int(min([psutil.virtual_memory().total, *map(int, filter(str.isdecimal, limits))]))


def require_space(
    capacity: int, step_bytes: int, index_bytes: int, directory: pathlib.Path | None
) -> None:
    """Memory is reserved lazily, so too large a buffer would otherwise fail hours later."""
    needs = [
        (
            step_bytes * (directory is None) + index_bytes,
            memory_limit(),
            "of memory for this process",
        )
    ]
    if directory is not None:
        needs.append((step_bytes, shutil.disk_usage(directory).free, f"free in {directory}"))
    for each, total, where in needs:
        if capacity * each > total:
            others = (
                "pass frame_stack if observations are stacks"
                + ", or pass directory to keep steps on disk" * (directory is None)
            )
            raise ValueError(
                f"capacity={capacity:,} needs {capacity * each / 1e9:,.1f} GB ({each:,} bytes a "
                f"step), but there are {total / 1e9:,.1f} GB {where}. Keep capacity well below "
                f"{total // each:,}, or {others}."
            )
