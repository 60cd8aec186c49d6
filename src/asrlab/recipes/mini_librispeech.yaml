# Open-vocabulary English from five hours: phones, CTC-CRF and the lexicon search. Sized for a CPU.
based_on: custom_phones
corpus: librispeech
corpora: {librispeech: {mini: true}}
lm:
  order: 4
  # fetched only if text_files is empty
  download_url: https://www.openslr.org/resources/11/3-gram.arpa.gz
  download_sha256: 263649573475c2991d3e755eb4e690c9d2656f2b3283a1eb589e1e4e174bf874
