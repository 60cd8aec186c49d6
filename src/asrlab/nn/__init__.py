"""Features, layers, encoders and losses that model families share."""
