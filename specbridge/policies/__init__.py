"""Policies that take an environment's own observations and give its own actions."""
