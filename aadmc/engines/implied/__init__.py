"""Implied volatilities."""
