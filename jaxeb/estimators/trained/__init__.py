"""Priors with parameters of the user's own, fitted by optax."""
