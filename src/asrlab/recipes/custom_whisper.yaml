# Fine-tunes whisper-base on your own speech, in any language. Needs corpus_dir; set language too. Sized for a CPU.
corpus: custom
model: whisper
lr: 0.0005
epochs: 3
decoders: [greedy]
phones: {source: none}
batching: {size: 30}  # one window
augment: {speeds: [1.0], freq_masks: 0, time_masks: 0}
optimizer: {name: adamw, weight_decay: 0.0, clip_norm: 100.0}
schedule: {warmup_steps: 10, decay_share: 0.9}
selection: {average: 1, dev_minutes: 4}
models:
  whisper: {lr_share: 1.0}
