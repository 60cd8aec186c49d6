"""The `shards` layout: parquet files, WebDataset and WeNet tars, and Lhotse Shar.

A *shard* holds many clips, with their audio and their transcripts. These modules list the clips,
and `audio/shards.py` reads their audio in place. Nothing is unpacked, and nothing is unpickled.
"""
