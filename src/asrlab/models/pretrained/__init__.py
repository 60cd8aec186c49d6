"""A public wav2vec2, HuBERT or WavLM encoder, from `transformers`, under a CTC head of ours."""
