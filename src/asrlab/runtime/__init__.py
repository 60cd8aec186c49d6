"""Model bundles and the public `Recognizer`."""
