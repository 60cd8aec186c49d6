# icefall's medium Zipformer under CTC, at published size. For one 40 GB GPU, by estimate. No full training has been run.
corpus: librispeech
sets: {scored: [dev, test, dev-other, test-other]}
model: conformer_ctc
lr: 0.045
epochs: 150  # icefall's 50 epochs each have every clip at three speeds
vocab: {unit: unigram, size: 500}
phones: {source: none}
features: {mels: 80}
filters: {min_seconds: 1, max_seconds: 20}
batching: {size: 4000}
augment:
  speeds: [0.9, 1.0, 1.1]
  gain_db: 0
  freq_mask_bins: 27
  time_masks: 10
  time_masks_per_frame: 0.0019  # icefall rounds 0.0015 up, and this is rounded down
  time_mask_frames: 100
  time_mask_share: 0.15
  time_warp_frames: 80
optimizer: {name: scaled_adam, weight_decay: 0, clip_norm: null}
schedule: {name: eden, warmup_steps: 500, decay_steps: 7500, decay_epochs: 10.5}
training: {accumulate: 4}
selection: {ema: 0.9999}
decoding: {precision: auto}
models:
  conformer_ctc:
    encoder:
      kind: zipformer
      width: 512
      front_channels: [8, 32, 128]
      stacks:  # 192, 256, 384, 512, 384 and 256 channels
        - {downsampling: 1, blocks: 2, width_share: 0.375, feed_forward_factor: 2.67, heads: 4, kernel: 31}
        - {downsampling: 2, blocks: 2, width_share: 0.5, feed_forward_factor: 3, heads: 4, kernel: 31}
        - {downsampling: 4, blocks: 3, width_share: 0.75, feed_forward_factor: 2.67, heads: 4, kernel: 15}
        - {downsampling: 8, blocks: 4, width_share: 1, feed_forward_factor: 3, heads: 8, kernel: 15}
        - {downsampling: 4, blocks: 3, width_share: 0.75, feed_forward_factor: 2.67, heads: 4, kernel: 15}
        - {downsampling: 2, blocks: 2, width_share: 0.5, feed_forward_factor: 3, heads: 4, kernel: 31}
      middle_stack: null
      skip_steps: 3000  # 20,000 batches of 600 s
