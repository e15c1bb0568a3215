"""Priors of any shape."""
