"""Reading audio, features, normalisation and augmentation."""
