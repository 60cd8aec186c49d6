# ChunkConformer on Mini LibriSpeech, with phones and letters. Within 20 minutes on a CPU.
based_on: _mini_librispeech.yaml
model: chunk_conformer
vocab: {unit: char}  # the picker gives the phones
features: {normalize: global}  # a stream cannot wait for the mean of its utterance
