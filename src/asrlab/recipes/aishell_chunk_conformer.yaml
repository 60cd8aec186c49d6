# ChunkConformer, at published size. For one 8 GB GPU, by estimate. No full training has been run.
based_on: _small_conformer.yaml
corpus: aishell
model: chunk_conformer
vocab: {size: 9160}
phones: {source: pinyin}
filters: {max_seconds: 7}
schedule: {name: step, milestones: [50, 100], factors: [0.5, 0.2]}
models:
  chunk_conformer:
    encoder: {blocks: 15, causal: true, dropout: 0}
    window: 36
    delay: 0
    picker_blocks: 1
    helper_blocks: 2
    decoder_blocks: 1
    look_ahead: 8
    tokens_per_pick: 1
