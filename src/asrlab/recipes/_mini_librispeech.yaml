# What the 20-minute recipes for Mini LibriSpeech share.
based_on: mini_librispeech
epochs: 4
lm: {order: 3}  # far quicker to build than the 4-gram, for 0.3 points of WER
# A model of four epochs is unsure of its phones, so the full beam would take a third of the time.
searches:
  lexicon: {size: 250, margin: 10, text_margin: 12}
decoding: {tune_clips: 120}
