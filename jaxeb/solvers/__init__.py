"""Numerical methods: arrays in, arrays and a report of convergence out."""
