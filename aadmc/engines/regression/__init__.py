"""Fits exercise policies by regression on training paths, and bounds what they miss."""
