"""DeepSpeech2: 2-D convolutions, then recurrent layers, under CTC."""
