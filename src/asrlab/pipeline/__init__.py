"""What keeps Snakemake and DVC in agreement: the graph, stamps, the lock and the launcher."""
