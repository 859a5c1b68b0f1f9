"""A product of the user's own, with conditions that are smoothed automatically."""
