"""Turns off notices at start-up. The examples import it first."""

import contextlib
import io
import os

# Start-up notices about the hardware and about old Gym, which TF-Agents imports, look like errors.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
with contextlib.redirect_stderr(io.StringIO()):
    import gym  # noqa: F401
