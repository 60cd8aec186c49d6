# A Conformer transducer on AN4.
based_on: _an4.yaml
model: transducer
epochs: 36
