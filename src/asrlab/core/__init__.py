"""Settings, errors, files and other pieces that every package uses."""
