# Conformer-CTC on Mini LibriSpeech, with phones and the lexicon search. Within 20 minutes on a CPU.
based_on: _mini_librispeech.yaml
model: conformer_ctc
