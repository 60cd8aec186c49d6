# A small bidirectional DeepSpeech2 on Mini LibriSpeech, with phones. About 20 minutes on a CPU.
based_on: _mini_librispeech.yaml
model: deepspeech2
epochs: 4
