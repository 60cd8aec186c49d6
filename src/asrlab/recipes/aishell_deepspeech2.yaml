# DeepSpeech2 with GRUs, at published size. For one 24 GB GPU, by estimate. No full training has been run.
based_on: librispeech_deepspeech2
corpus: aishell
sets: {scored: [dev, test]}
vocab: {alphabet: null, size: 4233}
batching: {size: 64}
models:
  deepspeech2: {cell: gru, width: 1024}
