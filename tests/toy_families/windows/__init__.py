"""A toy family that packs short clips into windows of one length."""
