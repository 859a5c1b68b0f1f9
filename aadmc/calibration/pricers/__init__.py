"""What a model makes of the quotes, by formula, tree or simulation."""
