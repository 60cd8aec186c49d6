# U2++ with dynamic chunks on AN4. Sized for a CPU.
based_on: _an4.yaml
model: u2
epochs: 36
decoders: [beam, greedy, rescore]
features: {normalize: global}  # a stream cannot wait for the mean of its utterance
models:
  u2: {ctc_weight: 0.7}
