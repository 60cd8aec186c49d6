# What the 20-minute recipes for Mini LibriSpeech share.
based_on: mini_librispeech
epochs: 4
lm: {order: 3}  # far quicker to build than the 4-gram, for 0.3 points of WER
