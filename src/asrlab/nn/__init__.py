"""Layers and losses that model families share."""
