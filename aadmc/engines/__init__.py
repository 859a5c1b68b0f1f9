"""Engines and their results."""
