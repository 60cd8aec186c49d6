# Fine-tunes wav2vec2 on AN4. Uses outside data: that model has heard 960 hours of LibriSpeech.
based_on: _pretrained.yaml
corpus: an4
epochs: 2
searches:
  beam: {known_words: true}  # about 100 words are all that is ever said
