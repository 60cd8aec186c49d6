# U2++ with dynamic chunks, at published size. For one 24 GB GPU, by estimate. No full training has been run.
based_on: librispeech_u2
corpus: aishell
sets: {scored: [dev, test]}
lr: 0.001
epochs: 360
vocab: {unit: char, size: 4233}
augment: {substitutions: 3}
features: {dither: 1.0}
models:
  u2:
    encoder: {kernel: 8, conv_norm: layer, causal: true}
    dynamic_chunks: true
    decoder_blocks: 3
    reverse_blocks: 3
    reverse_weight: 0.3
