"""One thin module per pipeline stage, and the params schema."""
