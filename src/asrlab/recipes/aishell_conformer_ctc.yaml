# Conformer-CTC (S) to pinyin with a translator, at published size. For one 8 GB GPU, by estimate. No full training has been run.
based_on: _small_conformer.yaml
corpus: aishell
model: conformer_ctc
vocab: {size: 9160}
phones: {source: pinyin}
filters: {max_seconds: 7}
models:
  conformer_ctc:
    encoder: {blocks: 13}
    ctc_units: phone
    head_blocks: 1
    translator_blocks: 2
    slots_per_phone: 1
