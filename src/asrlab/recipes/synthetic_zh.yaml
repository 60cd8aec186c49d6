# Synthetic Mandarin: pinyin from a CTC head, characters from the translator. Sized for a CPU.
corpora:
  synthetic: {language: zh}
phones: {source: pinyin}
models:
  conformer_ctc: {ctc_units: phone, slots_per_phone: 1}
