"""Error rates, how sure they are, where the errors lie, and comparisons of runs."""
