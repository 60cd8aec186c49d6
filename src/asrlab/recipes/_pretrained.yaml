# What the recipes that fine-tune a public encoder share.
model: pretrained
lr: 0.001
decoders: [beam]
phones: {source: none}
batching: {size: 20}
augment: {speeds: [1.0], gain_db: 0}
optimizer: {name: adamw, weight_decay: 0.01}
schedule: {warmup_steps: 30}
decoding: {size: 30}
