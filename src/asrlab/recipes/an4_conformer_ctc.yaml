# Conformer-CTC on AN4. Sized for a CPU.
based_on: _an4.yaml
model: conformer_ctc
epochs: 28
models:
  conformer_ctc:
    encoder: {width: 112, feed_forward: 336, blocks: 5, middle_block: 3, subsampling_channels: [24, 32]}
