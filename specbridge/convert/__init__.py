"""Spaces to specs and back, values to arrays and back, and the casting rule."""
