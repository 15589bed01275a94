"""Saved observations as batches, and a policy's actions for them."""
