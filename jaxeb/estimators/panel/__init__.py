"""The location-scale mixture for panels (Koenker and Gu, 2013)."""
