# A small separable Jasper (QuartzNet) on AN4.
based_on: _an4.yaml
model: jasper
epochs: 45
