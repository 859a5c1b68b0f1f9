"""Draws as a pure function of seed, path, step and factor."""
