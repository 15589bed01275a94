"""Leaves, nests, paths, the casting rule and the errors. Nothing here needs TensorFlow."""
