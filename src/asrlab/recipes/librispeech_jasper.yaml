# Jasper 10x5 with plain residuals, at published size. For one 24 GB GPU, by estimate. No full training has been run.
corpus: librispeech
sets: {scored: [dev, test, dev-other, test-other]}
model: jasper
lr: 0.02
epochs: 100
vocab: {alphabet: " abcdefghijklmnopqrstuvwxyz'"}
phones: {source: none}
features: {kind: mel, mels: 64, window_ms: 20, dither: 0.32768, normalize: utterance}
filters: {max_seconds: 16.7}
batching: {size: 32, unit: utterances, sampler: instance_shuffle}
augment: {speeds: [1.0], gain_db: 0, freq_masks: 0, time_masks: 0}
optimizer: {name: novograd, weight_decay: 0.001, betas: [0.95, 0.98], clip_norm: null}
schedule: {name: polynomial, power: 2, warmup_steps: 0}
decoding: {precision: auto}
models:
  jasper:
    stride: 2
    prologue: {kernel: 11, channels: 256, dropout: 0.2}
    body:
      - {kernel: 11, channels: 256, dropout: 0.2}
      - {kernel: 13, channels: 384, dropout: 0.2}
      - {kernel: 17, channels: 512, dropout: 0.2}
      - {kernel: 21, channels: 640, dropout: 0.3}
      - {kernel: 25, channels: 768, dropout: 0.3}
    repeats: 2
    convolutions: 5
    epilogue:
      - {kernel: 29, channels: 896, dilation: 2, dropout: 0.4}
      - {kernel: 1, channels: 1024, dropout: 0.4}
    residual: plain
    separable: false
