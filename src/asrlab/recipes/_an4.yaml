# What the AN4 recipes share.
corpus: an4
lr: 0.02
vocab: {unit: word}  # the corpus has only about 100 distinct words
features: {normalize: utterance_mean}
batching: {size: 40}
schedule: {warmup_steps: 100}
