# The best recipe for AN4 from scratch: Conformer-CTC on spliced words, with a frame loss. Sized for a CPU.
based_on: _an4.yaml
model: conformer_ctc
epochs: 105
align: true
phones: {source: lexicon, lexicon_file: etc/an4.dic}
features: {mels: 64, window_ms: 20}
augment: {splice_share: 0.7, freq_mask_bins: 9}
models:
  conformer_ctc:
    frame_weight: 0.1
    encoder: {width: 128, feed_forward: 384, kernel: 9, dropout: 0.05, subsampling_channels: [24, 32]}
