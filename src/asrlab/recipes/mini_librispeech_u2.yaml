# U2++ with dynamic chunks on Mini LibriSpeech, with phones. Within 20 minutes on a CPU.
based_on: _mini_librispeech.yaml
model: u2
features: {normalize: global}  # a stream cannot wait for the mean of its utterance
models:
  u2: {ctc_weight: 0.7}
