"""ChunkConformer: a causal encoder picks frames that hold phones, and text is read off those."""
