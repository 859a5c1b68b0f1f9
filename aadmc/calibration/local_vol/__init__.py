"""A local-vol grid from quoted implied vols, and the derivative of that grid in the quotes."""
