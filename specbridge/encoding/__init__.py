"""What stands between an environment's own values and an agent's, as data."""
