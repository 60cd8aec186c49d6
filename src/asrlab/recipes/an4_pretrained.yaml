# Fine-tunes wav2vec2 on AN4. Uses outside data: it was trained on 960 hours of LibriSpeech. Sized for a CPU.
based_on: _pretrained.yaml
corpus: an4
epochs: 2
searches:
  beam: {known_words: true}  # the corpus has only about 100 distinct words
