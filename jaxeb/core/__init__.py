"""Plumbing shared by every layer: pytrees, input checks, precision and row blocks."""
