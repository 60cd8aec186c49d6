"""Readers for the layouts in which people keep audio and transcripts. `detect` chooses among them.

A *list* is a file that names audio files and gives their transcripts: a table, JSON lines, STM, a
Lhotse manifest or a Kaldi `wav.scp`. File names are relative to the corpus's folder, with forward
slashes.
"""
