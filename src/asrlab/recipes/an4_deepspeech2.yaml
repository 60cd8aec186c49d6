# A small bidirectional DeepSpeech2 on AN4. Sized for a CPU.
based_on: _an4.yaml
model: deepspeech2
epochs: 36
models:
  deepspeech2: {dropout: 0.2}
