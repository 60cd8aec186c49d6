"""One search per file; the file's name is an entry of `decoders`."""
