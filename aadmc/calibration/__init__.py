"""Fits models to quotes, and carries risk through the fit."""
