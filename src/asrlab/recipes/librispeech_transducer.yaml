# A Conformer-LSTM transducer, at published size. For one 40 GB GPU, by estimate. No full training has been run.
based_on: _small_conformer.yaml
corpus: librispeech
sets: {scored: [dev, test, dev-other, test-other]}
model: transducer
phones: {source: none}
features: {window_ms: 25, normalize: utterance}
filters: {max_seconds: 17}  # to bound the joint network's memory
models:
  transducer:
    encoder: {blocks: 16, positions: absolute}
    predictor: lstm
    embedding: 256
    predictor_width: 320
    joint_width: 1024
    band: null  # the exact transducer loss, as published; a band of 5 is many times faster
    ctc_weight: 0
