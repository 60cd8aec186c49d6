"""The Zipformer encoder (Yao et al., 2024)."""
