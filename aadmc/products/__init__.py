"""Products, one to a file."""
