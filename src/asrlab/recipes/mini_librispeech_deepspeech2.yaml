# A small bidirectional DeepSpeech2 on Mini LibriSpeech, with phones. Within 20 minutes on a CPU.
based_on: _mini_librispeech.yaml
model: deepspeech2
