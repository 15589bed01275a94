"""Adapters between Gymnasium and TF-Agents environments, and fitting them to an agent."""
