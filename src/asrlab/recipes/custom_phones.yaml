# An open vocabulary from a few hours of your own clean English speech. Needs corpus_dir. Sized for a CPU.
corpus: custom
lr: 0.01
epochs: 30
decoders: [lexicon]
align: true
vocab: {unit: phone}
phones: {source: cmudict, word_positions: final}
features: {normalize: utterance_mean}  # removes the channel's response, but rules out streaming
batching: {size: 60}
augment:
  cut_seconds: 4
  splice_share: 0.3
  speeds: [0.85, 0.9, 0.95, 1.0, 1.05, 1.1, 1.15]
  freq_mask_bins: 8
  time_masks: 3
schedule: {warmup_steps: 100}
training: {frame_weight: 0.1, ctc_crf: {enabled: true}}
decoding: {tune_clips: 200}
models:
  conformer_ctc:
    encoder: {width: 112, feed_forward: 336, blocks: 5, middle_block: 3, subsampling_channels: [24, 32]}
