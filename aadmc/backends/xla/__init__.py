"""The reference back end: plain JAX, on any device."""
