# ruff: noqa: F401 (importing a module registers its mistakes)
"""Mistakes that users make with stock TF-Agents. Each runs as it was made, or with its fix."""

from tests.mismatch.mistakes import (
    of_agents,
    of_collecting,
    of_environments,
    of_networks,
    of_policies,
)
from tests.mismatch.mistakes.setting import MISTAKES
