# Fine-tunes wav2vec2 on your own English speech, even a few minutes of it. Needs corpus_dir. Sized for a CPU.
based_on: _pretrained.yaml
corpus: custom
epochs: 3
