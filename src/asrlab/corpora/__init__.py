"""One importer per file; the file's name is the value of `corpus`."""
