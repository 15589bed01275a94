"""`to_batch`: any saved form, to named columns, to leaves."""
