# U2 with a full-context Conformer, at published size. For one 40 GB GPU, by estimate. No full training has been run.
corpus: librispeech
sets: {scored: [dev, test, dev-other, test-other]}
model: u2
lr: 0.004
epochs: 120
vocab: {unit: unigram, size: 5000}
phones: {source: none}
features: {mels: 80, dither: 0.1}
filters: {min_seconds: 0.5, max_seconds: 20, max_tokens: 400, min_tokens_per_second: 0.05, max_tokens_per_second: 10}
batching: {size: 64, unit: utterances, sampler: batch_shuffle, sortagrad: true, drop_last: true}
augment: {speeds: [0.9, 1.0, 1.1], gain_db: 0, freq_mask_bins: 10, time_mask_frames: 50, time_mask_share: 1}
optimizer: {name: adam, weight_decay: 1.0e-6, betas: [0.9, 0.999], clip_norm: 5}
schedule: {name: warmup, warmup_steps: 25000}
decoding: {precision: auto}
models:
  u2:
    encoder:
      width: 256
      heads: 4
      feed_forward: 2048
      macaron: true
      kernel: 15
      conv_first: false
      conv_norm: batch
      causal: false
      positions: relative
      blocks: 12
      subsampling_channels: [256, 256]
      middle_block: null
    dynamic_chunks: false
    decoder_blocks: 6
    reverse_blocks: 0
    ctc_weight: 0.3
