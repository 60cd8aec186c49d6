# A small separable Jasper (QuartzNet) on Mini LibriSpeech, with phones. Within 20 minutes on a CPU.
based_on: _mini_librispeech.yaml
model: jasper
epochs: 6
