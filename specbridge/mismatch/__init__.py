"""`diff` and `explain`."""
