# A Conformer transducer on AN4.
based_on: _an4.yaml
model: transducer
epochs: 30
vocab: {unit: char}  # with whole words it drops the second of two equal ones, as in "l l"
