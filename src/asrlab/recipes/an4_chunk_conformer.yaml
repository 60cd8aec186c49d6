# ChunkConformer on AN4, with phones from the corpus's lexicon. Sized for a CPU.
based_on: _an4.yaml
model: chunk_conformer
epochs: 36
phones: {source: lexicon, lexicon_file: etc/an4.dic}
features: {normalize: global}  # a stream cannot wait for the mean of its utterance
models:
  chunk_conformer:
    encoder: {dropout: 0.1}
