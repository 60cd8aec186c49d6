# DeepSpeech2 with clipped-ReLU RNNs, at published size. For one 16 GB GPU, by estimate. No full training has been run.
corpus: librispeech
sets: {scored: [dev, test, dev-other, test-other]}
model: deepspeech2
lr: 5.0e-4
epochs: 50
vocab: {alphabet: " abcdefghijklmnopqrstuvwxyz'"}
phones: {source: none}
features: {kind: spectrogram, window_ms: 20}
filters: {max_seconds: 27}
batching: {size: 20, unit: utterances, sampler: batch_shuffle_clipped, sortagrad: true}
augment: {speeds: [1.0], gain_db: 0, freq_masks: 0, time_masks: 0}
optimizer: {name: adam, weight_decay: 0, betas: [0.9, 0.999], clip_norm: 400}
schedule: {name: exponential, gamma: 0.83, warmup_steps: 0}
decoding: {precision: auto}
models:
  deepspeech2:
    conv_layers: 2
    conv_channels: 32
    first_kernel: [41, 11]
    later_kernel: [21, 11]
    stride: 3
    cell: rnn
    recurrent_layers: 3
    width: 2048
    dropout: 0
