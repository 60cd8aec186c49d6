# Open-vocabulary English from five hours: phones, CTC-CRF and the lexicon search. Sized for a CPU.
corpus: librispeech
corpora: {librispeech: {mini: true}}
lr: 0.01
epochs: 30
decoders: [lexicon]
align: true
vocab: {unit: phone}
phones: {source: cmudict, word_positions: final}
features: {normalize: utterance_mean}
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
lm:  # fetched only if text_files is empty
  download_url: https://www.openslr.org/resources/11/3-gram.arpa.gz
  download_sha256: 263649573475c2991d3e755eb4e690c9d2656f2b3283a1eb589e1e4e174bf874
models:
  conformer_ctc:
    encoder: {width: 112, feed_forward: 336, blocks: 5, middle_block: 3, subsampling_channels: [24, 32]}
