"""Closed forms in plain JAX, one to a file. They need float64."""
