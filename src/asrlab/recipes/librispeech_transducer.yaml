# A Conformer-LSTM transducer, at published size. Not trained to the end here.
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
    band: null  # the original's exact loss; 5 is many times faster
    ctc_weight: 0
