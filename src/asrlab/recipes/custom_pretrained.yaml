# Fine-tunes wav2vec2 on your own English speech; from minutes of it upwards. Needs corpus_dir.
based_on: _pretrained.yaml
corpus: custom
epochs: 3
