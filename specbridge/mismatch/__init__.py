"""Finds, names and renders mismatches. Every refusal in the library is worded here."""
