# What the recipes for TensorflowASR's three small Conformers share.
lr: 1.0e-4
epochs: 100
features: {mels: 80, window_ms: 64}
batching: {size: 32, unit: utterances, sampler: instance_shuffle}
augment: {speeds: [1.0], gain_db: 0, freq_masks: 0, time_masks: 0}
optimizer: {name: adam, weight_decay: 0, betas: [0.9, 0.98], epsilon: 1.0e-6, clip_norm: null}
schedule: {name: constant, warmup_steps: 0}
decoding: {precision: auto}
models:
  transducer:
    encoder: &encoder
      width: 144
      heads: 4
      feed_forward: 576
      macaron: true
      kernel: 32
      conv_first: false
      conv_norm: batch
      conv_expansion: 2
      subsampling_channels: [144, 144]
      middle_block: null
  conformer_ctc:
    encoder: *encoder
  chunk_conformer:
    encoder: *encoder
