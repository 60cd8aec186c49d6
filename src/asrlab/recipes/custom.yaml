# A starting point for a few hours of your own speech. Needs corpus_dir. Sized for a CPU.
corpus: custom
lr: 0.02
epochs: 30
phones: {source: none}
features: {normalize: utterance_mean}  # removes the channel's response, but rules out streaming
batching: {size: 40}
schedule: {warmup_steps: 100}
models:
  conformer_ctc:
    encoder: {width: 112, feed_forward: 336, blocks: 5, middle_block: 3, subsampling_channels: [24, 32]}
