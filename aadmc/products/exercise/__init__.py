"""Early exercise along a path: what a policy sees, and how it is recorded and followed."""
