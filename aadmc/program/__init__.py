"""Joins a product and a model into a path program."""
