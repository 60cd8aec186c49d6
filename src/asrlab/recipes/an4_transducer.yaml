# A Conformer transducer on AN4. Sized for a CPU.
based_on: _an4.yaml
model: transducer
epochs: 30
vocab: {unit: char}  # with word tokens the model drops a repeated word, as in "l l"
