"""Binomial trees for batches of calls and puts."""
