# A small separable Jasper (QuartzNet) on AN4. Sized for a CPU.
based_on: _an4.yaml
model: jasper
epochs: 45
