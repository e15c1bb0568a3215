"""Mixtures on a grid of means by variances, and coefficients by profile likelihood."""
