"""Audio without torch: loading, pause detection, waveform augmentation and CMVN statistics."""
