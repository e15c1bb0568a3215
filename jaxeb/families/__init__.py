"""Observations that carry their likelihood, one file per family."""
