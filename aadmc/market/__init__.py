"""Curves and other market data that models are built from."""
