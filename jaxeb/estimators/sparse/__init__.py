"""Priors with a point mass at their centre."""
