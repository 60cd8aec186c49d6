# What the AN4 recipes share.
corpus: an4
lr: 0.02
vocab: {unit: word}  # about 100 words are all that is ever said
features: {normalize: utterance_mean}
batching: {size: 40}
schedule: {warmup_steps: 100}
