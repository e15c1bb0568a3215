"""Rules that shrink without fitting a prior."""
