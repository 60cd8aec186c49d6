"""One model family per file; the file's name is the value of `model`."""
