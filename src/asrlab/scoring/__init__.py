"""Error rates, their confidence intervals, error analysis, and comparisons of runs."""
