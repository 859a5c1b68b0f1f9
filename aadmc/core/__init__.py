"""Pytrees, input checks, smoothing and the types that models and products share."""
