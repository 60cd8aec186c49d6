"""A Conformer transducer (RNN-T) with an LSTM or stateless predictor."""
