"""The model families, one to a folder, and what they share. A folder's name is a `model` value."""
