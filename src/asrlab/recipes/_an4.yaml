# What the AN4 recipes share.
corpus: an4
lr: 0.02
phones: {source: lexicon, lexicon_file: etc/an4.dic}
features: {normalize: utterance_mean}
batching: {size: 40}
schedule: {warmup_steps: 100}
