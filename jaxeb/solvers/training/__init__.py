"""Minimising any loss with optax, to a checked minimum."""
